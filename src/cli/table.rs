//! Aligned columns, for people. Programs ask for `--json`.

use std::fmt;

use super::output::printable;

/// Any text may go in a cell: it is shown on one line, with control characters escaped.
#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: &[&str]) -> Self {
        Self { rows: vec![header.iter().map(|title| title.to_uppercase()).collect()] }
    }

    pub fn row(&mut self, cells: &[&dyn fmt::Display]) {
        self.rows.push(cells.iter().map(|cell| printable(&cell.to_string())).collect());
    }

    /// A row of a name and its value, if it has one.
    pub fn field(&mut self, name: &str, value: Option<impl fmt::Display>) {
        if let Some(value) = value {
            self.row(&[&name, &value]);
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
        let widths: Vec<usize> = (0..).map_while(width).collect();
        for (index, row) in self.rows.iter().enumerate() {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths) {
                line.push_str(cell);
                line.extend(std::iter::repeat_n(' ', width + 2 - cell.chars().count()));
            }
            write!(f, "{}{}", if index > 0 { "\n" } else { "" }, line.trim_end())?;
        }
        Ok(())
    }
}

/// The start of `text`, in at most `width` characters.
pub fn shortened(text: &str, width: usize) -> String {
    match text.chars().nth(width) {
        Some(_) => text.chars().take(width - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

#[cfg(test)]
#[test]
fn columns_line_up_and_a_cell_cannot_drive_the_terminal() {
    let mut table = Table::new(&["id", "payload"]);
    table.row(&[&1000, &"a\nb\x1b[2J"]);
    table.row(&[&"é", &shortened("abcdef", 4)]);
    assert_eq!(table.to_string(), "ID    PAYLOAD\n1000  a\\nb\\u{1b}[2J\né     abc…");
}
