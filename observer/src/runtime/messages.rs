//! The CRI v1 fields in use, by their numbers. Decoding skips all others.

use std::collections::HashMap;

use prost::Message;

/// `PodSandboxState.SANDBOX_READY`.
pub const READY: i32 = 0;
/// `NamespaceMode.NODE`.
pub const NODE_NAMESPACE: i32 = 2;

#[derive(Message)]
pub struct Version {
    #[prost(string, tag = "2")]
    pub runtime_name: String,
    #[prost(string, tag = "3")]
    pub runtime_version: String,
}

#[derive(Message)]
pub struct ListRequest {
    #[prost(message, optional, tag = "1")]
    pub filter: Option<Filter>,
}

#[derive(Message)]
pub struct Filter {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(map = "string, string", tag = "3")]
    pub labels: HashMap<String, String>,
}

/// A [`List`] with labels, which are too large to decode for every pod.
#[derive(Message)]
pub struct LabelledList {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<LabelledItem>,
}

#[derive(Message)]
pub struct LabelledItem {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub metadata: Option<Metadata>,
    #[prost(int32, tag = "3")]
    pub state: i32,
    #[prost(map = "string, string", tag = "5")]
    pub labels: HashMap<String, String>,
}

#[derive(Message)]
pub struct List {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<ListItem>,
}

#[derive(Message)]
pub struct ListItem {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub metadata: Option<Metadata>,
    #[prost(int32, tag = "3")]
    pub state: i32,
    #[prost(int64, tag = "4")]
    pub created_at: i64,
}

#[derive(Message)]
pub struct StatusRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(bool, tag = "2")]
    pub verbose: bool,
}

#[derive(Message)]
pub struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<SandboxStatus>,
    #[prost(map = "string, string", tag = "2")]
    pub info: HashMap<String, String>,
}

#[derive(Message)]
pub struct SandboxStatus {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "5")]
    pub network: Option<Network>,
    #[prost(message, optional, tag = "6")]
    pub linux: Option<Linux>,
}

#[derive(Message)]
pub struct Metadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(uint32, tag = "4")]
    pub attempt: u32,
}

#[derive(Message)]
pub struct Network {
    #[prost(string, tag = "1")]
    pub ip: String,
    #[prost(message, repeated, tag = "2")]
    pub additional_ips: Vec<AdditionalIp>,
}

#[derive(Message)]
pub struct AdditionalIp {
    #[prost(string, tag = "1")]
    pub ip: String,
}

#[derive(Message)]
pub struct Linux {
    #[prost(message, optional, tag = "1")]
    pub namespaces: Option<Namespaces>,
}

#[derive(Message)]
pub struct Namespaces {
    #[prost(message, optional, tag = "2")]
    pub options: Option<NamespaceOptions>,
}

#[derive(Message)]
pub struct NamespaceOptions {
    #[prost(int32, tag = "1")]
    pub network: i32,
}

/// `ContainerState.CONTAINER_CREATED`.
pub const CREATED: i32 = 0;

#[derive(Message)]
pub struct ContainersRequest {
    #[prost(message, optional, tag = "1")]
    pub filter: Option<ContainerFilter>,
}

#[derive(Message)]
pub struct ContainerFilter {
    #[prost(string, tag = "3")]
    pub sandbox: String,
}

#[derive(Message)]
pub struct Containers {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Container>,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub sandbox: String,
    #[prost(int32, tag = "6")]
    pub state: i32,
    #[prost(int64, tag = "7")]
    pub created_at: i64,
}

#[derive(Message)]
pub struct ContainerStatusResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<ContainerStatus>,
}

#[derive(Message)]
pub struct ContainerStatus {
    #[prost(int64, tag = "5")]
    pub started_at: i64,
}

#[derive(Message)]
pub struct RuntimeStatusRequest {
    #[prost(bool, tag = "1")]
    pub verbose: bool,
}

#[derive(Message)]
pub struct RuntimeStatus {
    #[prost(map = "string, string", tag = "2")]
    pub info: HashMap<String, String>,
}
