//! The report as an SVG: a bar for each median, and a line for its spread.

use crate::contender::OURS;
use crate::report::{Report, Row, figure};

const WIDTH: usize = 760;
const LINE: usize = 20;
const BAR_START: f64 = 250.0;
const LONGEST_BAR: f64 = 440.0;

/// Each measure has a scale of its own, from zero. One with nothing to compare is left out.
pub fn draw(report: &Report) -> String {
    let (mut body, mut y) = (String::new(), 0);
    for measure in report.measures.iter().filter(|measure| measure.rows.len() > 1) {
        y += LINE * 3 / 2;
        let title = escape(&measure.title);
        body += &format!("<text x='12' y='{y}' font-weight='bold'>{title}</text>\n");
        let largest = measure.rows.iter().map(Row::most).fold(f64::EPSILON, f64::max);
        for row in &measure.rows {
            y += LINE;
            body += &bar(row, y, LONGEST_BAR / largest);
        }
    }
    let height = y + LINE;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
         font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}

fn bar(row: &Row, y: usize, scale: f64) -> String {
    let (name, value, width) = (escape(&row.name), figure(row.median()), row.median() * scale);
    let [least, most] = [row.least(), row.most()].map(|value| BAR_START + value * scale);
    let colour = if row.name.starts_with(OURS) { "#654ff0" } else { "#a8b0b8" };
    let (top, middle) = (y - 12, y - 5);
    format!(
        "<text x='{BAR_START}' dx='-8' y='{y}' text-anchor='end'>{name}</text>\
         <rect x='{BAR_START}' y='{top}' width='{width:.1}' height='14' fill='{colour}'/>\
         <path d='M{least:.1} {middle}H{most:.1}' stroke='black'/>\
         <text x='{most:.1}' dx='6' y='{y}'>{value}</text>\n"
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
