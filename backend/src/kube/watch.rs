//! Watches, each kept as no more than migdeck needs of its objects.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::Cluster;

/// By name, after its namespace and a slash if it has one.
pub type Objects<T> = BTreeMap<String, Arc<T>>;

/// Empty until the first list is whole.
pub struct Cache<T>(Mutex<Option<Objects<T>>>);

impl<T: PartialEq> Cache<T> {
    pub fn all(&self) -> Option<Objects<T>> {
        self.0.lock().clone()
    }

    pub fn is_ready(&self) -> bool {
        self.0.lock().is_some()
    }

    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        self.0.lock().as_ref()?.get(name).cloned()
    }

    pub fn any(&self, is_wanted: impl Fn(&T) -> bool) -> bool {
        self.0
            .lock()
            .iter()
            .flat_map(Objects::values)
            .any(|object| is_wanted(object))
    }

    /// Says whether that changed anything.
    fn put(&self, name: String, object: T) -> bool {
        let object = Arc::new(object);
        self.0
            .lock()
            .as_mut()
            .is_some_and(|objects| objects.insert(name, object.clone()) != Some(object))
    }
}

impl Cluster {
    pub(super) fn watch<K, T>(
        &self,
        api: Api<K>,
        fields: &str,
        keep: fn(K) -> T,
        bells: &[&Arc<Notify>],
    ) -> Arc<Cache<T>>
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        let (cache, bells) = (
            Arc::new(Cache(Mutex::new(None))),
            Vec::from_iter(bells.iter().map(|&bell| bell.clone())),
        );
        let (own, events) = (
            cache.clone(),
            watcher(api, Config::default().fields(fields).page_size(100)),
        );
        let name = |object: &K| {
            object
                .namespace()
                .map(|namespace| namespace + "/")
                .unwrap_or_default()
                + &object.name_any()
        };
        self.runtime.spawn(async move {
            let (mut events, mut listed, mut was_well) =
                (std::pin::pin!(events), Objects::new(), true);
            while let Some(event) = events.next().await {
                let was_well = std::mem::replace(&mut was_well, event.is_ok());
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => {
                        _ = listed.insert(name(&object), Arc::new(keep(object)))
                    }
                    Ok(Event::InitDone) => *own.0.lock() = Some(std::mem::take(&mut listed)),
                    Ok(Event::Delete(object)) => own
                        .0
                        .lock()
                        .iter_mut()
                        .for_each(|objects| _ = objects.remove(&name(&object))),
                    Ok(Event::Apply(object)) => {
                        if !own.put(name(&object), keep(object)) {
                            continue;
                        }
                    }
                    Err(cause) => {
                        if was_well {
                            tracing::warn!(
                                "A watch of the API server failed, and is tried again: {cause}"
                            );
                        }
                        tokio::time::sleep(Duration::from_secs(1)).await;
                        continue;
                    }
                }
                bells.iter().for_each(|bell| bell.notify_one());
            }
        });
        cache
    }
}
