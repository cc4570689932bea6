//! Lists, and reading one page by page.

use kube::api::ListParams;
use serde::Deserialize;

use super::error::ApiError;

const PAGE_SIZE: u32 = 500;

#[derive(Deserialize)]
pub struct List<Items> {
    #[serde(default)]
    pub metadata: Metadata,
    pub items: Items,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub resource_version: String,
    r#continue: String,
}

/// Collects a consistent list. The apiserver may send an empty page's items as `null`.
pub async fn all_pages<T, F>(
    params: ListParams,
    fetch_page: impl Fn(&ListParams) -> F,
) -> Result<Vec<T>, ApiError>
where
    F: Future<Output = Result<List<Option<Vec<T>>>, ApiError>>,
{
    let mut params = params.limit(PAGE_SIZE);
    let mut items = Vec::new();
    loop {
        let page = fetch_page(&params).await?;
        items.extend(page.items.unwrap_or_default());
        if page.metadata.r#continue.is_empty() {
            return Ok(items);
        }
        params.continue_token = Some(page.metadata.r#continue);
    }
}
