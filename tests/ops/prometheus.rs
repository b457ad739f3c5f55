//! A real Prometheus with the shipped settings and rules, sped up.

use std::process::Command;

use crate::{adapted, between, read_shipped, support::*};

pub struct Prometheus {
    _process: Process,
    http: Http,
    _scratch: Scratch,
    _port: Port,
}

impl Prometheus {
    pub async fn start([first, second]: &[Port; 2]) -> Self {
        let (scratch, port) = (Scratch::new("prometheus").unwrap(), Port::reserve().unwrap());
        let changes = [
            ("broker-1:8651", first.address().to_string()),
            ("broker-2:8651", second.address().to_string()),
            ("15s", "1s".into()),
        ];
        scratch.write("prometheus.yml", adapted("deploy/prometheus/prometheus.yml", &changes)).unwrap();
        let rules = read_shipped("deploy/prometheus/alerts.yml");
        let rules = rules.lines().map(|line| if line.trim().starts_with("for: ") { "        for: 1s" } else { line });
        scratch.write("alerts.yml", rules.collect::<Vec<_>>().join("\n")).unwrap();

        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).current_dir(scratch.path());
        command.arg(format!("--web.listen-address={}", port.address()));
        let mut process = Process::spawn(&mut command, &scratch.join("log"), Signal::KILL).unwrap();
        let http = Http::new(format!("http://{}", port.address()));
        let ready = || async {
            anyhow::ensure!(http.get("/-/ready").try_send().await?.status == 200);
            Ok(())
        };
        process.wait_until(ready).await.unwrap();
        Self { _process: process, http, _scratch: scratch, _port: port }
    }

    /// The labels of each series in the result.
    pub async fn query(&self, expression: &str) -> Vec<Value> {
        let reply = Request(self.http.get("/api/v1/query").0.query(&[("query", expression)])).await;
        assert_eq!(reply.status, 200, "{expression}: {reply:?}");
        reply["data"]["result"].as_array().unwrap().iter().map(|series| series["metric"].clone()).collect()
    }

    async fn rules(&self) -> Vec<Value> {
        let reply = self.http.get("/api/v1/rules").await.expect(200);
        let groups = reply["data"]["groups"].as_array().unwrap();
        groups.iter().flat_map(|group| group["rules"].as_array().unwrap().clone()).collect()
    }

    pub async fn firing(&self) -> Vec<String> {
        let firing = self.rules().await.into_iter().filter(|rule| rule["state"] == "firing");
        firing.map(|rule| rule["name"].as_str().unwrap().to_owned()).collect()
    }

    pub async fn assert_alerts_use_real_series(&self) {
        let rules = self.rules().await;
        assert_eq!(rules.len(), read_shipped("deploy/prometheus/alerts.yml").matches("- alert:").count());
        for rule in rules {
            assert_eq!(rule["health"], "ok", "{rule}");
            self.assert_selects_something(rule["query"].as_str().unwrap()).await;
        }
    }

    pub async fn assert_dashboard_has_data(&self) {
        let dashboard: Value = serde_json::from_str(&read_shipped("deploy/grafana/dashboard.json")).unwrap();
        let panels = dashboard["panels"].as_array().unwrap();
        for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
            let expression = target["expr"].as_str().unwrap();
            let expression =
                expression.replace("$job", "sibroker").replace("$cluster", "default").replace("$__rate_interval", "5m");
            let series = self.assert_has_data(&expression).await;
            for label in between(target["legendFormat"].as_str().unwrap_or_default(), "{{", "}}") {
                assert!(series[label].is_string(), "no label {label} from {expression}");
            }
        }
        for variable in dashboard["templating"]["list"].as_array().unwrap().iter().filter(|v| v["type"] == "query") {
            let arguments = between(variable["query"].as_str().unwrap(), "label_values(", ")").next().unwrap();
            let (metric, label) = arguments.split_once(", ").unwrap();
            assert!(self.assert_has_data(metric).await[label].is_string(), "{variable}");
        }
    }

    /// A misspelt metric or label is no error to Prometheus. It only selects nothing.
    async fn assert_selects_something(&self, expression: &str) {
        let mut selectors = 0;
        for (start, _) in expression.match_indices("sibroker_").chain(expression.match_indices("up{job")) {
            let rest = &expression[start..];
            let name = rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(rest.len());
            let end = if rest[name..].starts_with('{') { rest.find('}').unwrap() + 1 } else { name };
            self.assert_has_data(&rest[..end]).await;
            selectors += 1;
        }
        assert!(selectors > 0, "{expression}");
    }

    async fn assert_has_data(&self, expression: &str) -> Value {
        let mut series = Vec::new();
        eventually(&format!("{expression} has data"), async || {
            series = self.query(expression).await;
            !series.is_empty()
        })
        .await;
        series.remove(0)
    }
}
