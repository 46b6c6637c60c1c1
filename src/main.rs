fn main() -> std::process::ExitCode {
    abort_on_panic();
    apx::main()
}

/// Makes a panic on any thread end the process, in every build. The next daemon then recovers the
/// runs as it does after a kill.
fn abort_on_panic() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        std::process::abort();
    }));
}
