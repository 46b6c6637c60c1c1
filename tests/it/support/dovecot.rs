//! A real Dovecot on loopback, with one made-up user. The benchmark uses it too.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant, SystemTime};

pub const MAIL_PASSWORD: &str = "made-up \"mail\" password";

pub struct Dovecot {
    /// The port with STARTTLS.
    pub plain_port: u16,
    pub tls_port: u16,
    process: Child,
    owner: String,
    folder: tempfile::TempDir,
}

fn output(line: &str) -> String {
    let done = Command::new("sh").args(["-c", line]).output().unwrap();
    assert!(done.status.success(), "{line}: {done:?}");
    String::from_utf8(done.stdout).unwrap().trim().into()
}

/// Writes `cert.pem` and `key.pem` for 127.0.0.1.
pub fn write_certificate(folder: &Path) {
    output(&format!(
        "cd '{}' && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
         -subj /CN=mail -addext subjectAltName=IP:127.0.0.1 \
         -addext basicConstraints=critical,CA:FALSE -keyout key.pem -out cert.pem",
        folder.display()
    ));
}

impl Dovecot {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        write_certificate(folder.path());
        // Dovecot reads no mail as root, and as anyone else it cannot become another user.
        let is_root = rustix::process::geteuid().is_root();
        let user = if is_root {
            "nobody".into()
        } else {
            output("id -un")
        };
        let group = output(&format!("id -gn {user}"));
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [plain_port, tls_port] =
            listeners.map(|listener| listener.local_addr().unwrap().port());
        let dir = folder.path().display();
        let config = format!(
            "protocols = imap\nlisten = 127.0.0.1\nbase_dir = {dir}/run\nstate_dir = {dir}/state\n\
             log_path = {dir}/log\nmail_location = maildir:{dir}/mail\n\
             ssl_cert = <{dir}/cert.pem\nssl_key = <{dir}/key.pem\nauth_failure_delay = 0\n\
             default_internal_user = {user}\ndefault_login_user = {user}\n\
             default_internal_group = {group}\nfirst_valid_uid = 1\n\
             passdb {{\n driver = passwd-file\n args = {dir}/users\n}}\n\
             userdb {{\n driver = static\n args = uid={user} gid={group} home={dir}/mail\n}}\n\
             service anvil {{\n chroot =\n}}\nservice imap-login {{\n chroot =\n\
             inet_listener imap {{\n port = {plain_port}\n}}\n\
             inet_listener imaps {{\n port = {tls_port}\n}}\n}}\n"
        );
        fs::write(folder.path().join("config"), config).unwrap();
        fs::write(
            folder.path().join("users"),
            format!("ann:{{PLAIN}}{MAIL_PASSWORD}\n"),
        )
        .unwrap();
        let mut dovecot = Command::new("dovecot");
        dovecot.args(["-F", "-c"]).arg(folder.path().join("config"));
        let server = Self {
            plain_port,
            tls_port,
            process: dovecot.spawn().expect("Dovecot 2.3 on PATH"),
            owner: format!("{user}:{group}"),
            folder,
        };
        server.deliver("", Duration::ZERO, &[] as &[&str]);
        let began = Instant::now();
        while TcpStream::connect(("127.0.0.1", tls_port)).is_err() {
            assert!(began.elapsed().as_secs() < 60, "Dovecot did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        server
    }

    pub fn address(&self) -> String {
        format!("imaps://ann@127.0.0.1:{}", self.tls_port)
    }

    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("cert.pem")
    }

    /// The inbox's maildir. Another folder's is its name after a dot, inside that.
    pub fn maildir(&self) -> PathBuf {
        self.folder.path().join("mail")
    }

    /// Stores unread mails that arrived `age` ago.
    pub fn deliver(&self, maildir: &str, age: Duration, mails: &[impl AsRef<[u8]>]) {
        let folder = self.maildir().join(maildir);
        for part in ["cur", "new", "tmp"] {
            fs::create_dir_all(folder.join(part)).unwrap();
        }
        let now = SystemTime::now();
        let batch = now
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap()
            .as_nanos();
        for (number, mail) in mails.iter().enumerate() {
            let path = folder.join(format!("new/{batch}.{number:06}"));
            fs::write(&path, mail).unwrap();
            fs::File::open(path)
                .unwrap()
                .set_modified(now - age)
                .unwrap();
        }
        output(&format!(
            "chown -R {} '{}' || true",
            self.owner,
            self.maildir().display()
        ));
    }
}

impl Drop for Dovecot {
    fn drop(&mut self) {
        let master = rustix::process::Pid::from_child(&self.process);
        let _ = rustix::process::kill_process(master, rustix::process::Signal::TERM);
        let _ = self.process.wait();
    }
}
