fn main() -> std::process::ExitCode {
    migdeck::app::main()
}
