//! Reads a device's gauges. A gauge that the driver lacks is `None`, never zero.

use migdeck_shared::{Memory, Telemetry};
use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;

/// The reasons that slow down a busy GPU. NVML has others, such as being idle.
const THROTTLING: ThrottleReasons = ThrottleReasons::SW_POWER_CAP
    .union(ThrottleReasons::HW_SLOWDOWN)
    .union(ThrottleReasons::SW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);

/// Every gauge but the energy counter, which is slow to read.
pub fn telemetry(device: &Device<'_>) -> Telemetry {
    Telemetry {
        memory: memory(device),
        utilisation_percent: device
            .utilization_rates()
            .ok()
            .map(|rates| rates.gpu.min(100) as u8),
        temperature_c: device.temperature(TemperatureSensor::Gpu).ok(),
        power_w: device
            .power_usage()
            .ok()
            .map(|milliwatts| milliwatts / 1000),
        energy_j: None,
        sm_clock_mhz: device.clock_info(Clock::SM).ok(),
        is_throttled: device
            .current_throttle_reasons()
            .ok()
            .map(|reasons| reasons.intersects(THROTTLING)),
    }
}

pub fn memory(device: &Device<'_>) -> Option<Memory> {
    device.memory_info().ok().map(|memory| Memory {
        used_mib: memory.used >> 20,
        total_mib: memory.total >> 20,
    })
}

/// The driver's number for what the GPU needs in order to recover, such as a reset.
pub fn recovery_action(device: &Device<'_>) -> Option<u64> {
    let sample = device
        .field_values_for(&[FieldId(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)])
        .ok()?
        .pop()?
        .ok()?;
    // nvml.h does not say which type the value has.
    match sample.value.ok()? {
        SampleValue::U32(action) => Some(action.into()),
        SampleValue::U64(action) => Some(action),
        SampleValue::I64(action) => action.try_into().ok(),
        SampleValue::F64(_) => None,
    }
}
