//! Reports which files in the routine folders have changed, so that an idle daemon need not stat
//! thousands. This uses inotify, so on systems other than Linux each poll checks every file.

pub use platform::Watcher;

#[cfg(target_os = "linux")]
mod platform {
    use rustix::fd::OwnedFd;
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use std::mem::MaybeUninit;
    use std::path::Path;

    pub struct Watcher(Option<OwnedFd>);

    impl Watcher {
        pub fn new() -> Self {
            Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())
        }

        pub fn watch(&self, folder: &Path) -> Option<i32> {
            let changes = WatchFlags::MODIFY
                | WatchFlags::ATTRIB
                | WatchFlags::CREATE
                | WatchFlags::DELETE
                | WatchFlags::MOVE;
            inotify::add_watch(self.0.as_ref()?, folder, changes).ok()
        }

        /// Returns the watch descriptor and file name of each change since the last call, or `None`
        /// if events or watches were lost.
        pub fn changes(&self) -> Option<Vec<(i32, String)>> {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(self.0.as_ref()?, &mut buffer);
            let mut changes = Vec::new();
            let mut whole = true;
            while let Ok(event) = reader.next() {
                whole &= !event
                    .events()
                    .intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::IGNORED);
                changes.extend(
                    event
                        .file_name()
                        .map(|name| (event.wd(), name.to_string_lossy().into_owned())),
                );
            }
            whole.then_some(changes)
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    pub struct Watcher;

    impl Watcher {
        pub fn new() -> Self {
            Self
        }

        pub fn watch(&self, _: &std::path::Path) -> Option<i32> {
            None
        }

        pub fn changes(&self) -> Option<Vec<(i32, String)>> {
            None
        }
    }
}
