//! The figures of all runs, as medians with their spread and ratios.

use crate::contender::OURS;

#[derive(Default)]
pub struct Report {
    pub measures: Vec<Measure>,
    notes: Vec<String>,
}

pub struct Measure {
    /// Ends with the unit.
    pub title: String,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub name: String,
    /// Sorted, and never empty.
    values: Vec<f64>,
}

impl Report {
    /// Prints the figure at once too, so that a run that is cut short is not lost.
    pub fn add(&mut self, title: &str, name: &str, value: f64) {
        eprintln!("    {title}: {name}: {}", figure(value));
        let new_measure = Measure { title: title.into(), rows: Vec::new() };
        let measure = find_or_push(&mut self.measures, |it| it.title == title, new_measure);
        let new_row = Row { name: name.into(), values: Vec::new() };
        let row = find_or_push(&mut measure.rows, |it| it.name == name, new_row);
        row.values.push(value);
        row.values.sort_by(f64::total_cmp);
    }

    pub fn note(&mut self, note: String) {
        eprintln!("    {note}");
        self.notes.push(note);
    }

    /// In Markdown.
    pub fn table(&self) -> String {
        let mut text =
            format!("| Measure | Of | Median | Least to most | Runs | {OURS} ÷ this |\n");
        text += "|---|---|--:|--:|--:|--:|\n";
        for Measure { title, rows } in &self.measures {
            let ours = rows.iter().find(|row| row.name == OURS).map(Row::median);
            for (index, row) in rows.iter().enumerate() {
                let title = if index == 0 { title.as_str() } else { "" };
                let ratio = ours.filter(|_| row.name != OURS).map(|ours| ours / row.median());
                let ratio = ratio.map(figure).unwrap_or_default();
                let [median, least, most] = [row.median(), row.least(), row.most()].map(figure);
                let (name, runs) = (&row.name, row.values.len());
                text += &format!(
                    "| {title} | {name} | {median} | {least} to {most} | {runs} | {ratio} |\n"
                );
            }
        }
        self.notes.iter().fold(text, |text, note| format!("{text}\n- {note}"))
    }
}

impl Row {
    pub fn median(&self) -> f64 {
        let count = self.values.len();
        self.values[(count - 1) / 2].midpoint(self.values[count / 2])
    }

    pub fn least(&self) -> f64 {
        self.values[0]
    }

    pub fn most(&self) -> f64 {
        self.values[self.values.len() - 1]
    }
}

/// Three significant digits, or a whole number.
pub fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 4.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

fn find_or_push<T>(list: &mut Vec<T>, is_wanted: impl Fn(&T) -> bool, new: T) -> &mut T {
    let index = list.iter().position(is_wanted).unwrap_or(list.len());
    if index == list.len() {
        list.push(new);
    }
    &mut list[index]
}
