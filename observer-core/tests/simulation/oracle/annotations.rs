//! Annotations are written only where a target needs them, stay while they are true, and are not
//! fought over.

use std::net::IpAddr;

use super::{Check, Exemption, Oracle, promise, settled::is_subset};
use crate::{
    history::{Meddling, Quirk, Trait},
    situation::Situation,
    world::{
        World,
        meddler::MEDDLERS_IP,
        pod_object::{IP_KEYS, OPT_OUT, PodObject, RECEIPT_IPS, RECEIPT_SANDBOX},
    },
};

/// Three to put the annotations back, and one to clear up.
const MOST_WRITES_IN_A_FIGHT: u32 = 4;

impl Oracle {
    pub(super) fn patch_minds_annotations(
        &mut self,
        world: &mut World,
        pod: usize,
        before: &PodObject,
        after: &PodObject,
    ) -> Check {
        let is_set = |key| {
            after
                .annotation(key)
                .is_some_and(|it| Some(it) != before.annotation(key))
        };
        let sets_any = IP_KEYS.into_iter().chain([RECEIPT_SANDBOX]).any(is_set);
        // A write can outlive the daemon that sent it.
        promise!(
            OnlyTheStatusIsWritten,
            !sets_any || world.annotates() || world.was_upgraded_recently(),
            "p{pod} is annotated: {after}"
        );

        let is_true = |&sandbox: &usize| {
            let it = &world.sandboxes[sandbox];
            before.annotation(RECEIPT_SANDBOX) == Some(&format!("s{sandbox}"))
                && before.ips_in(RECEIPT_IPS) == world.in_order(&world.ips_of(sandbox))
                && before.annotation(RECEIPT_IPS).is_some()
                && it.is_ready
                && !it.plan.has(Quirk::RemovesAddresses)
                && it.given == it.result
                && !it.was_moved_out
        };
        let goes = before.annotation(RECEIPT_SANDBOX).is_some()
            && after.annotation(RECEIPT_SANDBOX).is_none();
        promise!(
            TrueAnnotationsStay,
            !goes || !world.sandboxes_of(pod).any(|it| is_true(&it)),
            "the true annotations of p{pod} are removed"
        );
        let is_copy = world.history.pods[pod]
            .traits
            .contains(&Trait::CopiedReceipt);
        let is_old = goes && !is_copy && !world.annotates();
        world.note(Situation::AnnotationsOfEarlierReleaseGo, is_old);

        // Each new daemon has to find out for itself that there is a fight.
        let tally = &mut self.tallies[pod];
        tally.writes_since_settling += u32::from(self.forbids_writes);
        promise!(
            WritesStop,
            tally.writes_since_settling <= MOST_WRITES_IN_A_FIGHT,
            "the fight over p{pod} does not end"
        );
        world.note(
            Situation::AnnotationsAreUndone,
            tally.writes_since_settling > 2,
        );
        Ok(())
    }

    pub(super) fn annotations_are_true(
        &self,
        world: &World,
        pod: usize,
        object: &PodObject,
        sandbox: Option<usize>,
        ips: &[IpAddr],
    ) -> Check {
        let id = sandbox.map(|sandbox| format!("s{sandbox}"));
        let named = object.annotation(RECEIPT_SANDBOX);
        let is_true = |key| {
            is_subset(&object.ips_in(key), ips) || object.annotation(key) == Some(MEDDLERS_IP)
        };
        promise!(
            ReceiptSettles,
            (named.is_none() || named == id.as_deref()) && is_true(RECEIPT_IPS),
            "p{pod} has {ips:?} in {id:?}, but it is left as {object}"
        );
        let meddling = world.meddling(pod);
        let loses_receipt = matches!(
            meddling,
            Some(Meddling::Overwrites | Meddling::Removes(RECEIPT_IPS))
        );
        let are_all_true = IP_KEYS.into_iter().all(is_true);
        let is_orphaned = loses_receipt && !are_all_true;
        promise!(
            ReceiptSettles,
            self.exemptions
                .excuse(Exemption::ControllerTookTheReceipt, is_orphaned)
                || are_all_true,
            "p{pod} has {ips:?}, but keeps a key with others: {object}"
        );

        let is_due = world.annotates()
            && meddling.is_none()
            && object.annotation(OPT_OUT).is_none()
            && !object.claimed_ips().is_empty()
            && sandbox.is_some_and(|it| world.sandboxes[it].is_ready);
        promise!(
            ReceiptSettles,
            !is_due || named.is_some(),
            "p{pod} is left without annotations: {object}"
        );
        Ok(())
    }
}
