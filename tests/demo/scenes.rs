//! The story, one file for each scene. A scene finds the cluster as the one before left it.

mod inventory;
mod ipam;
mod join;
mod second_cloud;
mod swap;

use crate::stage::Stage;

pub async fn play(stage: &mut Stage) {
    join::play(stage).await;
    swap::play(stage).await;
    second_cloud::play(stage).await;
    ipam::play(stage).await;
    inventory::play(stage).await;
}
