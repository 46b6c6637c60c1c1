//! What reaches Temporal, and how.

use super::rig::*;
use crate::support::*;
use serde_json::Value;

const CANARY: &str = "canary-7f3a9c1e5b";
const CANARY_IN_BASE64: &str = "Y2FuYXJ5LTdmM2E5YzFlNWI";

#[test]
#[ignore = "needs Temporal's command line"]
fn no_secret_output_or_error_is_in_a_history() {
    let mut rig = Rig::new(1);
    rig.nodes[0].world.secrets(&format!("CANARY={CANARY}"));
    let says = format!("echo {CANARY} {CANARY_IN_BASE64} plain-words");
    rig.routine(
        "fails",
        &format!(
            "description: {CANARY}\nkind: shell\nspec: {{ command: '{says}; {says} >&2; false' }}"
        ),
    );
    rig.routine(
        "large",
        &format!(
            "pre_commands: {says}\nkind: shell\nspec: {{ command: yes | head -c 10485760 \
             }}\npost_commands: wc -c > $FAR/size"
        ),
    );
    rig.start();
    contains(
        &rig.nodes[0].world.ends("routine run fails", "error")["error"],
        "plain-words",
    );
    rig.nodes[0].world.ends("routine run large", "ok");
    assert_eq!(rig.received("size"), ["10485760"]);

    let listed: Value =
        serde_json::from_slice(&rig.temporal.cli("workflow list -o json").stdout).unwrap();
    let mut decoded = String::new();
    for found in array(&listed) {
        let [id, run] =
            ["workflowId", "runId"].map(|key| found["execution"][key].as_str().unwrap());
        for verb in ["show --detailed", "describe"] {
            decoded += &String::from_utf8(
                rig.temporal
                    .cli(&format!("workflow {verb} -w {id} -r {run}"))
                    .stdout,
            )
            .unwrap();
        }
    }
    contains(&decoded, "post-1");
    for private in [CANARY, CANARY_IN_BASE64, "plain-words", "head -c"] {
        assert!(!decoded.contains(private), "{private} is in a history");
    }
}

#[test]
#[ignore = "needs Temporal's command line, openssl and nginx"]
fn tls_a_client_certificate_and_an_api_key_reach_a_server_that_asks_for_them() {
    let mut rig = Rig::new(1);
    rig.routine("job", "post_commands:\n- DELIVER");
    let world = &rig.nodes[0].world;
    let new_key =
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext \
                  subjectAltName=IP:127.0.0.1";
    world
        .sh(&format!(
            "cd $APX_HOME && {new_key} -subj /CN=ca -keyout ca.key -out ca.pem && for who in \
             server me; do {new_key} -subj /CN=$who -keyout $who.key -out $who.pem {signed} || \
             exit; done"
        ))
        .code(0);
    let port = free_port();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path .;"))
        .concat();
    world.file(
        world.home.join("nginx.conf"),
        format!(
            "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; \
             {temporary} server {{
               listen 127.0.0.1:{port} ssl http2; ssl_certificate server.pem; ssl_certificate_key \
             server.key;
               ssl_client_certificate ca.pem; ssl_verify_client on; grpc_read_timeout 2m;
               if ($http_authorization != 'Bearer made-up-key') {{ return 401; }}
               location / {{ grpc_pass {}; }} }} }}",
            rig.temporal.address
        ),
    );
    let mut nginx = world.program("/usr/sbin/nginx");
    let _proxy = Process(
        nginx
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(&world.home)
            .spawn()
            .unwrap(),
    );
    eventually("the proxy", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    let configure = |tls: &str, key: &str| {
        world.config(&format!(
            "cluster: {{ temporal: 'https://127.0.0.1:{port}', node: a, tls: {{ {tls} }} }}"
        ));
        world.secrets(&format!("TEMPORAL_API_KEY={key}"));
    };
    let whole = "ca: ca.pem, cert: me.pem, key: me.key";
    for (tls, key) in [
        ("cert: me.pem, key: me.key", "made-up-key"),
        ("ca: ca.pem", "made-up-key"),
        (whole, "another-key"),
    ] {
        configure(tls, key);
        world
            .apx("cluster status")
            .code(1)
            .says("cannot use Temporal");
    }
    configure(whole, "made-up-key");
    rig.start();
    rig.nodes[0].world.ends("routine run job", "ok");
    assert_eq!(rig.received("job"), [" a-1"]);
    rig.nodes[0].configure("", "");
    rig.nodes[0]
        .world
        .apx("cluster status")
        .code(1)
        .says("sent only over TLS");
}
