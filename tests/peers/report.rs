//! Judges each flow's runs, and writes the table.

use std::collections::BTreeMap;

use crate::flow::Flow;
use crate::kit::Kit;
use crate::run::Outcome;
use crate::stage::Side;

const HEAD: &str = "\
| Flow | What happens | Controller | Lost unguarded | Lost holding | Lost catching | Added holding | Added catching \
| Verdicts holding | Verdicts catching |
|---|---|---|--:|--:|--:|--:|--:|---|---|
";

pub struct Row<'a> {
    pub flow: &'a Flow,
    /// Of the runs that were made.
    pub outcomes: BTreeMap<Side, Outcome>,
}

impl Row<'_> {
    pub fn faults(&self) -> Vec<String> {
        self.outcomes.iter().flat_map(|(side, outcome)| self.faults_of(*side, outcome)).collect()
    }

    fn faults_of(&self, side: Side, outcome: &Outcome) -> impl Iterator<Item = String> {
        let (flow, tally, guarded) = (self.flow, &outcome.tally, side != Side::Unguarded);
        let faults = [
            outcome.failure.as_ref().filter(|_| flow.stuck != Some(side)).map(|why| format!("did not complete: {why}")),
            (tally.sent == 0).then(|| "sent no requests".into()),
            (guarded && outcome.lost_before > 0)
                .then(|| format!("lost {} while its scene was set", outcome.lost_before)),
            (guarded && tally.lost > 0 && !flow.is_limit_on(side)).then(|| format!("lost {:?}", tally.causes)),
            (!guarded && tally.lost == 0 && flow.outage).then(|| "lost nothing, so shows nothing".into()),
        ];
        faults.into_iter().flatten().map(move |fault| format!("{}, {}: {fault}", flow.name, side.name()))
    }

    fn lost(&self, side: Side) -> Option<String> {
        let outcome = self.outcomes.get(&side)?;
        let limit = if self.flow.is_limit_on(side) { " (limit)" } else { "" };
        let stuck = if outcome.failure.is_some() { ", **stuck**" } else { "" };
        Some(format!("{}{limit}{stuck}", outcome.tally.lost))
    }

    fn added(&self, side: Side) -> Option<String> {
        let took = |side| Some(self.outcomes.get(&side).filter(|it| it.failure.is_none())?.took.as_secs_f64().round());
        Some(format!("{:+} s", took(side)? - took(Side::Unguarded)?))
    }

    fn verdicts(&self, side: Side) -> Option<String> {
        let mut verdicts: Vec<_> = self.outcomes.get(&side)?.verdicts.iter().map(|(it, _)| it.as_str()).collect();
        verdicts.dedup();
        Some(verdicts.join(", "))
    }

    fn markdown(&self, kit: &Kit) -> String {
        let peers: Vec<_> = self.flow.peers().into_iter().map(|peer| kit.release(peer)).collect();
        let mut cells = vec![format!("`{}`", self.flow.name), self.flow.title.into(), peers.join(", ")];
        cells.extend(Side::ALL.map(|side| self.lost(side).unwrap_or_default()));
        for column in [Self::added, Self::verdicts] {
            cells.extend([Side::Holding, Side::Catching].map(|side| column(self, side).unwrap_or_default()));
        }
        format!("| {} |\n", cells.join(" | "))
    }
}

pub fn markdown(rows: &[Row<'_>], kit: &Kit) -> String {
    let table: String = rows.iter().map(|row| row.markdown(kit)).collect();
    let limit = |row: &Row<'_>| Some(format!("- `{}`: {}\n", row.flow.name, row.flow.limit.as_ref()?.reason));
    format!("{HEAD}{table}\n{}", rows.iter().filter_map(limit).collect::<String>())
}
