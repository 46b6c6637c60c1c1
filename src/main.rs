fn main() -> std::process::ExitCode {
    apx::main()
}
