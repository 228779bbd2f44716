//! A device's gauges. One that the driver lacks is absent.

use migdeck_shared::{Memory, Telemetry};
use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};

const THROTTLING: ThrottleReasons = ThrottleReasons::SW_POWER_CAP
    .union(ThrottleReasons::HW_SLOWDOWN)
    .union(ThrottleReasons::SW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);

pub fn telemetry(device: &Device<'_>) -> Telemetry {
    Telemetry {
        memory: memory(device),
        utilisation_percent: device.utilization_rates().ok().map(|rates| rates.gpu.min(100) as u8),
        temperature_c: device.temperature(TemperatureSensor::Gpu).ok(),
        power_w: device.power_usage().ok().map(|milliwatts| milliwatts / 1000),
        sm_clock_mhz: device.clock_info(Clock::SM).ok(),
        is_throttled: device.current_throttle_reasons().ok().map(|reasons| reasons.intersects(THROTTLING)),
    }
}

pub fn memory(device: &Device<'_>) -> Option<Memory> {
    device.memory_info().ok().map(|memory| Memory { used_mib: memory.used >> 20, total_mib: memory.total >> 20 })
}
