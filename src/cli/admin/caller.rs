//! What every admin command shares: who calls, and how answers are shown.

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::{
    cli::{
        connection_flags::ConnectionFlags,
        output::{self, Reader, Table},
    },
    client::{self, Calls, Client, Connection},
    model::{Secret, printable},
    wire::Page,
};

pub const PAGE_SIZE: u16 = 1000;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Print JSON, in the shapes of the HTTP API. A list is one array
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl Options {
    pub fn caller(self) -> Result<Caller> {
        let connection = Connection::from(self.connection);
        if let Some(warning) = connection.cleartext_warning() {
            output::tell(format_args!("sibroker: {warning}\n"));
        }
        Ok(Caller { client: connection.client()?, token: connection.token()?, json: self.json })
    }
}

#[derive(clap::Args)]
pub struct Limit {
    /// Stop after this many [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

pub const SAME_PAGE_TWICE: &str = "the broker sent the same page twice; a proxy may be dropping the query";

/// Something that is listed, as one row of a table.
pub trait Row: Serialize {
    /// Add a column only at the end, as scripts count them.
    const HEADER: &[&str];
    /// The columns that matter most, in order. A terminal gets these first.
    const LEADING: &[&str] = &[];

    fn cells(&self) -> Vec<String>;

    fn table<'a>(rows: impl IntoIterator<Item = &'a Self>) -> String
    where
        Self: 'a,
    {
        Table::new(Self::HEADER, Self::LEADING).render_all(rows.into_iter().map(Self::cells))
    }
}

/// The person or script behind an admin command: a client, their Consul token, and the form of output that they want.
pub struct Caller {
    client: Client,
    token: Secret,
    json: bool,
}

impl Caller {
    pub fn calls(&self) -> Calls<'_> {
        self.client.with_token(&self.token)
    }

    pub fn show<T: Serialize>(&self, answer: &T, for_people: impl FnOnce(&T) -> String) -> Result<()> {
        output::print(if self.json { output::json(answer)? + "\n" } else { for_people(answer) }).map(drop)
    }

    /// Prints each page as it comes, so a list of any length fits in memory. `fetch` gets a page's size and cursor.
    /// After a failure the JSON array stays open: no script can take a part for the whole.
    pub async fn list<T: Row>(
        &self,
        Limit { limit }: Limit,
        fetch: impl AsyncFn(Option<u16>, Option<String>) -> Result<Page<T>, client::Error>,
    ) -> Result<()> {
        let (mut table, mut shown, mut after) = (Table::new(T::HEADER, T::LEADING), 0, None);
        let limit = limit.unwrap_or(u64::MAX);
        loop {
            let size = u16::try_from(limit - shown).map_or(PAGE_SIZE, |left| left.min(PAGE_SIZE));
            let Page { items, next, note } = fetch(Some(size), after.clone()).await?;
            if let Some(note) = note.filter(|_| after.is_none()) {
                warn(&note);
            }
            let text = if self.json { array_part(&items, shown)? } else { table.render(items.iter().map(T::cells)) };
            shown += items.len() as u64;
            if output::print(text)? == Reader::Gone || next.is_none() || shown >= limit {
                break;
            }
            ensure!(next != after, SAME_PAGE_TWICE);
            after = next;
        }
        table.tell_of_left_out();
        if self.json {
            output::print(if shown == 0 { "[]\n" } else { "\n]\n" })?;
        }
        Ok(())
    }
}

/// For a warning in a broker's words.
pub fn warn(text: &str) {
    output::tell(format_args!("sibroker: warning: {}\n", printable(text, 1000)));
}

fn array_part(items: &[impl Serialize], before: u64) -> Result<String> {
    let element = |(item, index)| Ok(format!("{}\n{}", if index == 0 { '[' } else { ',' }, output::json(item)?));
    items.iter().zip(before..).map(element).collect()
}
