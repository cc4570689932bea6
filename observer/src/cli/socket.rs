//! `watch`, `list`, `lookup` and `status`: the socket's API on the command line.

use std::{
    io,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow, bail};
use observer_client::{lookup::Lookup, on_node};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Response, Status};

use super::{
    args::{Format, OnSocket, Watch},
    output::{self, Columns, Record},
};
use crate::{
    feed::api::{self, observer_client::ObserverClient, watch_event::Event},
    grpc::{self, Channel},
    host::findings,
};

/// How long to wait for an answer, and for a starting daemon to become ready.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_RESPONSE: usize = 64 << 20;

pub type Client = ObserverClient<Channel>;

/// Makes one call, whose timeout is extended by `wait`. The inner error is the daemon's answer.
pub async fn call<T>(
    path: &Path,
    wait: Duration,
    method: impl AsyncFn(&mut Client) -> Result<Response<T>, Status>,
) -> Result<Result<T, Status>> {
    let socket = path.display();
    let connection = grpc::connect(path).await.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow!("cannot use {socket}: {error}; run as root, or join the daemon's --socket-group"),
        _ => anyhow!("no daemon at {socket}: {error}; is podip-observer running on this node, with this --socket?"),
    })?;
    let mut client = Client::with_origin(connection.channel, grpc::origin())
        .max_decoding_message_size(MAX_RESPONSE);
    let give_up = Instant::now() + PATIENCE;
    loop {
        match timeout(PATIENCE.saturating_add(wait), method(&mut client)).await {
            Err(_) => bail!("the daemon at {socket} does not answer; is it stopped or hung?"),
            Ok(Err(status)) if status.code() == Code::Unavailable && Instant::now() < give_up => {
                sleep(Duration::from_millis(20)).await;
            }
            Ok(answer) => return Ok(answer.map(Response::into_inner)),
        }
    }
}

pub fn failure(status: Status) -> anyhow::Error {
    match status.code() {
        Code::Unknown | Code::Internal | Code::Cancelled => {
            anyhow!("lost the daemon: {}", status.message())
        }
        _ => anyhow!("{}", status.message()),
    }
}

#[derive(Serialize)]
struct Line {
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<Record>,
    epoch: u64,
    sequence: u64,
    /// When this client received the event.
    time: String,
}

pub async fn watch(Watch { ack, select: args }: Watch) -> Result<()> {
    let request = api::WatchRequest {
        namespaces: args.namespaces.names(),
        name: ack.unwrap_or_default(),
    };
    let method = async |client: &mut Client| {
        Ok(client
            .watch(request.clone())
            .await?
            .map(|events| (events, client.clone())))
    };
    let (mut events, mut client) = call(&args.socket.path, Duration::ZERO, method)
        .await?
        .map_err(failure)?;
    let mut columns = Columns::default();
    columns.fit(&[15, 6, 12, 24, 32, 11, 7, 13].map(|width| " ".repeat(width)));
    // The snapshot's rows are collected and printed together, so that the columns fit all of them.
    let mut rows = vec![output::cells(
        &[&["TIME", "EVENT"][..], &Record::HEADING].concat(),
    )];
    // The daemon sends the subscription's id at the end of the snapshot.
    let mut subscription = None;
    while let Some(api::WatchEvent {
        epoch,
        sequence,
        event,
    }) = events.message().await.map_err(failure)?
    {
        let received = SystemTime::now();
        let (r#type, record) = match event {
            Some(Event::Upsert(record)) => ("upsert", Some(Record::from(record))),
            Some(Event::Remove(record)) => ("remove", Some(Record::from(record))),
            Some(Event::Synced(synced)) => {
                subscription = Some(synced.subscription);
                ("synced", None)
            }
            None => continue,
        };
        if args.print.output == Format::Json {
            output::json_line(&Line {
                r#type,
                record,
                epoch,
                sequence,
                time: output::timestamp(received),
            })?;
        } else {
            let lead = vec![output::time_of_day(received), r#type.to_owned()];
            rows.push([lead, record.as_ref().map(Record::row).unwrap_or_default()].concat());
            if subscription.is_some() {
                columns.print_all(&std::mem::take(&mut rows))?;
            }
        }
        if let Some(subscription) = subscription.filter(|_| !request.name.is_empty()) {
            let applied = api::AcknowledgeRequest {
                epoch,
                subscription,
                sequence,
            };
            client.acknowledge(applied).await.map_err(failure)?;
        }
    }
    bail!("the daemon ended the watch")
}

pub async fn list(OnSocket { command, socket }: OnSocket<on_node::List>) -> Result<()> {
    let request = api::ListRequest {
        namespaces: command.namespaces.names(),
    };
    let method = async |client: &mut Client| client.list(request.clone()).await;
    let response = call(&socket.path, Duration::ZERO, method)
        .await?
        .map_err(failure)?;
    let records: Vec<_> = response.records.into_iter().map(Record::from).collect();
    match command.print.output {
        Format::Json => output::json(&records)?,
        Format::Table => output::table(&Record::HEADING, records.iter().map(Record::row))?,
    }
    Ok(())
}

pub async fn lookup(OnSocket { command, socket }: OnSocket<Lookup>) -> Result<bool> {
    let request = api::LookupRequest {
        ip: command.ip.to_string(),
        wait: Some(command.wait.try_into()?),
    };
    let method = async |client: &mut Client| client.lookup(request.clone()).await;
    let record = match call(&socket.path, command.wait, method).await? {
        Err(status) if status.code() == Code::NotFound => None,
        response => response.map_err(failure)?.record,
    };
    let Some(record) = record.filter(|record| command.covers(&record.namespace)) else {
        output::remark(command.absence_here());
        return Ok(false);
    };
    let record = Record::from(record);
    match command.print.output {
        Format::Json => output::json(&record)?,
        Format::Table => output::table(&Record::HEADING, [record.row()])?,
    }
    Ok(true)
}

pub async fn status(OnSocket { command, socket }: OnSocket<on_node::Status>) -> Result<()> {
    let method = async |client: &mut Client| client.status(api::StatusRequest {}).await;
    let status = call(&socket.path, Duration::ZERO, method)
        .await?
        .map_err(failure)?;
    let fields = [
        ("version", json!(status.version)),
        ("nodeName", json!(status.node_name)),
        (
            "startedAt",
            json!(output::wire_timestamp(status.started_at)),
        ),
        // As /readyz has it. An older daemon gives no reason.
        (
            "ready",
            json!(status.ready && status.not_ready_reason.is_empty()),
        ),
        ("notReadyReason", json!(status.not_ready_reason)),
        ("socketReady", json!(status.ready)),
        ("problems", json!(status.problems)),
        ("acceptedProblems", json!(status.accepted_problems)),
        ("tier", json!(status.tier)),
        ("earlyIdentity", json!(status.early_identity)),
        ("runtime", json!(status.runtime)),
        ("apiserverConnected", json!(status.apiserver_connected)),
        ("publish", json!(status.publish)),
        ("erasures", json!(status.erasures)),
        ("erasuresDetail", json!(status.erasures_detail)),
        ("gate", json!(status.gate)),
        ("gateMode", json!(status.gate_mode)),
        (
            "starts",
            json!({"early": status.early_starts, "late": status.late_starts, "unknown": status.unknown_starts}),
        ),
        ("provisional", json!(status.provisional)),
        ("confirmed", json!(status.confirmed)),
        ("subscribers", json!(status.subscribers)),
        ("lostEvents", json!(status.lost_events)),
        ("epoch", json!(status.epoch)),
        ("sequence", json!(status.sequence)),
    ];
    match command.print.output {
        Format::Json => {
            let found = (status.found.iter())
                .map(|it| (&it.name, json!({"value": it.value, "how": it.how})));
            let found = ("found", Value::from_iter(found));
            output::json(&Value::from_iter(fields.into_iter().chain([found])))?;
        }
        Format::Table => {
            let rows = fields.map(|(name, value)| vec![name.to_owned(), plain(&value)]);
            let found = (status.found.iter())
                .map(|it| vec![it.name.clone(), findings::describe(&it.value, &it.how)]);
            Columns::default().print_all(&Vec::from_iter(rows.into_iter().chain(found)))?;
        }
    }
    Ok(())
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(","),
        Value::Object(counts) => {
            Vec::from_iter(counts.iter().map(|(name, count)| format!("{count} {name}"))).join(", ")
        }
        other => other.to_string(),
    }
}
