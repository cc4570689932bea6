//! The lab's long-running programs: how each is configured, started and stopped.

use std::fs;

use anyhow::{Context, Result, ensure};
use machine::options::{GATEWAY_IP, NODE_IPV4, PAUSE_IMAGE};
use serde_json::json;

use super::{Lab, Place, merge, pki, wait_for, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Etcd,
    Apiserver,
    Scheduler,
    ControllerManager,
    Containerd,
    Kubelet,
}

impl Service {
    pub const ALL: [Self; 6] = [
        Self::Etcd,
        Self::Apiserver,
        Self::Scheduler,
        Self::ControllerManager,
        Self::Containerd,
        Self::Kubelet,
    ];

    /// The name of its program and its log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Apiserver => "kube-apiserver",
            Self::Scheduler => "kube-scheduler",
            Self::ControllerManager => "kube-controller-manager",
            Self::Containerd => "containerd",
            Self::Kubelet => "kubelet",
        }
    }

    pub fn is_on_node(self) -> bool {
        matches!(self, Self::Containerd | Self::Kubelet)
    }

    fn place(self) -> Place {
        if self.is_on_node() {
            Place::Node
        } else {
            Place::ControlPlane
        }
    }

    /// etcd and the apiserver get priority, as if they had a machine of their own.
    fn nice(self) -> i32 {
        if matches!(self, Self::Etcd | Self::Apiserver) {
            -15
        } else {
            0
        }
    }
}

impl Lab {
    /// Starts a stopped service and waits until it answers.
    pub fn start_service(&self, service: Service) -> Result<()> {
        self.start_service_with(service, &[])
    }

    /// Like `start_service`, with more variables in the service's environment.
    pub fn start_service_with(&self, service: Service, env: &[(String, String)]) -> Result<()> {
        // Kubelet exits while the runtime is recovering its state. A real node starts it again too.
        wait_for("the runtime to recover its state", || {
            let outcome = (self.launch(service, env)).and_then(|()| self.await_service(service));
            let last_line = || self.log_tail(service.name(), 1);
            if outcome.is_err() && last_line().contains("server is not initialized yet") {
                fs::remove_file(self.pid_file(service))?;
                return Ok(None);
            }
            Ok(Some(outcome))
        })?
    }

    /// Ends a service. Containers survive.
    pub fn stop_service(&self, service: Service) -> Result<()> {
        let pid = self.service_pid(service)?;
        tools::run(self.helper(service.place(), "stop").arg(pid.to_string()))?;
        Ok(fs::remove_file(self.pid_file(service))?)
    }

    pub fn restart_service(&self, service: Service) -> Result<()> {
        self.stop_service(service)?;
        self.start_service(service)
    }

    /// Sends a signal, such as `libc::SIGSTOP` to make a service hang.
    pub fn signal_service(&self, service: Service, signal: i32) -> Result<()> {
        self.signal(service.place(), self.service_pid(service)?, signal)
    }

    /// The service's PID as the node sees it.
    pub fn service_pid(&self, service: Service) -> Result<i32> {
        let pid = fs::read_to_string(self.pid_file(service))
            .with_context(|| format!("{} is stopped", service.name()))?;
        Ok(pid.trim().parse()?)
    }

    /// Starts a stopped kubelet with `changes` to [`Options::kubelet_config`](super::Options::kubelet_config).
    pub fn start_kubelet_with(&mut self, changes: &serde_json::Value) -> Result<()> {
        merge(&mut self.options.kubelet_config, changes);
        self.start_service(Service::Kubelet)
    }

    /// Gives the node a RuntimeClass whose runtime is this `sh` script, called as runc would be.
    pub fn add_runtime_class(&self, name: &str, script: &str) -> Result<()> {
        let program = format!("/opt/{name}-runtime");
        self.write_file(&program, 0o755, format!("#!/bin/sh\n{script}\n"))?;
        let runtimes = format!(
            r#"[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{name}]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "{program}"
"#
        );
        tools::write(&self.path("runtimes.toml"), runtimes)?;
        self.restart_service(Service::Containerd)?;
        let class = json!({"metadata": {"name": name}, "handler": name});
        let classes = "/apis/node.k8s.io/v1/runtimeclasses";
        self.api.create(classes, &class).map(drop)
    }

    /// Restarts kubelet with another `--node-ip`, after giving the node those addresses.
    pub fn set_node_ips(&self, ips: &[&str]) -> Result<()> {
        let present = self.run(&["ip", "-oneline", "address"])?;
        for ip in ips
            .iter()
            .filter(|ip| !present.contains(&format!(" {ip}/")))
        {
            self.run(&["ip", "address", "add", ip, "dev", "node0"])?;
        }
        tools::write(&self.path("node-ips"), ips.join(","))?;
        self.restart_service(Service::Kubelet)
    }

    fn pid_file(&self, service: Service) -> std::path::PathBuf {
        self.path(format!("services/{}.pid", service.name()))
    }

    fn launch(&self, service: Service, env: &[(String, String)]) -> Result<()> {
        ensure!(
            !self.pid_file(service).exists(),
            "{} is running already",
            service.name()
        );
        let pid = tools::run(
            self.helper(service.place(), "spawn")
                .arg(self.state.log(service.name()))
                .arg(format!("--nice={}", service.nice()))
                .args(service.is_on_node().then_some("--system-slice"))
                .args(["--", service.name()])
                .args(self.arguments(service)?)
                .envs(env.iter().cloned())
                .current_dir("/"),
        )?;
        tools::write(&self.pid_file(service), pid)
    }

    fn await_service(&self, service: Service) -> Result<()> {
        let pid = self.service_pid(service)?;
        let answers = || match service {
            Service::Etcd => self.netns().connect("127.0.0.1:2379").is_ok(),
            Service::Apiserver => self.api.text("/readyz").is_ok(),
            Service::Containerd => self
                .run(&["ctr", "--connect-timeout=2s", "version"])
                .is_ok(),
            Service::Kubelet => self
                .netns()
                .connect(&format!("{}:10250", self.identity().ips[0]))
                .is_ok(),
            Service::Scheduler | Service::ControllerManager => true,
        };
        let mut alive = true;
        wait_until(service.name(), || {
            if answers() {
                return Ok(true);
            }
            alive = self.signal(service.place(), pid, 0).is_ok();
            Ok(!alive)
        })?;
        ensure!(
            alive,
            "{} exited:\n{}",
            service.name(),
            self.log_tail(service.name(), 20)
        );
        Ok(())
    }

    fn arguments(&self, service: Service) -> Result<Vec<String>> {
        let node = self.identity();
        let user = match service {
            Service::Kubelet => pki::kubelet_user(node),
            _ => service.name(),
        };
        let (state, pki) = (self.state.dir.display(), self.path("pki"));
        let pki = pki.display();
        let kubeconfig = format!("--kubeconfig={pki}/{user}.kubeconfig");
        let controller = format!("{kubeconfig} --leader-elect=false --secure-port=0");
        let line = match service {
            Service::Etcd => format!("--data-dir={state}/etcd"),
            Service::Apiserver => return self.apiserver_arguments(),
            Service::Scheduler => controller,
            Service::ControllerManager => format!(
                "{controller} --root-ca-file={pki}/ca.crt --use-service-account-credentials
                 --service-account-private-key-file={pki}/service-account.key
                 --flex-volume-plugin-dir=/var/lib/kubelet/volumeplugins"
            ),
            Service::Containerd => {
                let runtimes = fs::read_to_string(self.path("runtimes.toml")).unwrap_or_default();
                tools::write(
                    &self.path("containerd.toml"),
                    self.containerd_config() + &runtimes,
                )?;
                format!("--config={state}/containerd.toml")
            }
            Service::Kubelet => {
                tools::write(&self.path("kubelet.json"), self.kubelet_config())?;
                let ips = fs::read_to_string(self.path("node-ips"))
                    .unwrap_or_else(|_| self.options.families.pick(node.ips).join(","));
                format!(
                    "{kubeconfig} --config={state}/kubelet.json --node-ip={ips} --v=2
                     --hostname-override={}",
                    node.name
                )
            }
        };
        Ok(line.split_whitespace().map(str::to_owned).collect())
    }

    fn apiserver_arguments(&self) -> Result<Vec<String>> {
        let (state, pki) = (self.state.dir.display(), self.path("pki"));
        let pki = pki.display();
        let address = if self.options.guest.is_some() {
            GATEWAY_IP
        } else {
            NODE_IPV4
        };
        // Without kube-proxy, only the last flag lets it call a webhook's pods.
        let mut line = format!(
            "--etcd-servers=http://127.0.0.1:2379 --secure-port=443 --advertise-address={address}
             --service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112
             --tls-cert-file={pki}/server.crt --tls-private-key-file={pki}/server.key
             --client-ca-file={pki}/ca.crt --kubelet-preferred-address-types=InternalIP
             --kubelet-client-certificate={pki}/admin.crt --kubelet-client-key={pki}/admin.key
             --service-account-issuer=https://kubernetes.default.svc
             --service-account-key-file={pki}/service-account.crt
             --service-account-signing-key-file={pki}/service-account.key
             --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction
             --allow-privileged --enable-aggregator-routing"
        );
        if self.options.audit {
            tools::write(
                &self.path("audit-policy.json"),
                super::audit::policy().to_string(),
            )?;
            line += &format!(
                " --audit-policy-file={state}/audit-policy.json --audit-log-path={}
                  --audit-log-maxsize=10000",
                self.state.log("audit").display()
            );
        }
        let fixed = line.split_whitespace().map(str::to_owned);
        Ok(fixed.chain(self.options.apiserver_flags.clone()).collect())
    }

    fn containerd_config(&self) -> String {
        let layout = self.options.layout;
        format!(
            r#"version = 2
grpc.address = "{}"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true # Lowering the score needs CAP_SYS_RESOURCE.
disable_apparmor = true
netns_mounts_under_state_dir = {}
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{}"
conf_dir = "{}"
"#,
            layout.cri_socket(),
            self.options.netns_under_state_dir,
            layout.cni_bin_dir(),
            layout.cni_conf_dir()
        )
    }

    fn kubelet_config(&self) -> String {
        let mut config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": self.path("pki/ca.crt")}},
            "tlsCertFile": self.path("pki/server.crt"),
            "tlsPrivateKeyFile": self.path("pki/server.key"),
            "containerRuntimeEndpoint": format!("unix://{}", self.options.layout.cri_socket()),
            "staticPodPath": super::STATIC_PODS,
            "volumePluginDir": "/var/lib/kubelet/volumeplugins",
            "resolvConf": "",
            "failSwapOn": false,
            "failCgroupV1": false,
            "makeIPTablesUtilChains": false,
            "oomScoreAdj": 0,
            // The disk and memory are the machine's, and a collected image cannot be pulled again.
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
        });
        merge(&mut config, &self.options.kubelet_config);
        format!("{config:#}")
    }
}
