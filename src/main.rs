fn main() -> std::process::ExitCode {
    sibroker::main()
}
