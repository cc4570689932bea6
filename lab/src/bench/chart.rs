//! The README's chart: each load's median and p99, on a logarithmic scale. Every mark has its own
//! label, so it needs no legend.

use super::arm::Arm;
use super::run::{Run, Spread, rounded};

const LEFT: f64 = 310.0;
const PER_DECADE: f64 = 95.0;
const ROW: usize = 17;
const SMALL_PRINT: &str = r##"fill="#57606a" font-size="11""##;
const SERIES: [(&str, &str); 3] = [
    ("in the status, with kubelet alone", "#57606a"),
    ("in the status, with podip-observer", "#0969da"),
    ("on podip-observer's socket", "#1a7f37"),
];

fn x(millis: f64) -> f64 {
    (LEFT + (millis.max(0.1).log10() + 1.0) * PER_DECADE).round()
}

fn text(x: f64, y: usize, style: &str, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" {style}>{text}</text>"#)
}

fn row(y: usize, (name, colour): (&str, &str), spread: Spread) -> [String; 5] {
    let (median, tail) = (x(spread.p50), x(spread.p99));
    let time = format!("median {} ms", rounded(spread.p50));
    [
        text(24.0, y + 4, &format!(r#"fill="{colour}""#), name),
        format!(r#"<path d="M{median} {y}H{tail}" stroke="{colour}" stroke-width="2"/>"#),
        format!(r#"<circle cx="{median}" cy="{y}" r="5" fill="{colour}"/>"#),
        text(median - 9.0, y + 4, r#"text-anchor="end""#, &time),
        text(tail + 9.0, y + 4, SMALL_PRINT, "99th percentile"),
    ]
}

pub fn draw(setting: &str, runs: &[Run]) -> String {
    let mut shapes = vec![text(
        12.0,
        24,
        r#"font-size="15" font-weight="bold""#,
        "How long after a pod gets its address the IP is visible (logarithmic scale)",
    )];
    let mut y = 52;
    for daemon in runs
        .iter()
        .filter(|run| run.arm == Arm::Daemon.name() && run.is_charted)
    {
        let kubelet = runs
            .iter()
            .find(|run| run.arm == Arm::Kubelet.name() && run.load == daemon.load);
        shapes.push(text(12.0, y + 4, r#"font-weight="bold""#, &daemon.load));
        y += ROW;
        for (spread, series) in [
            kubelet.map(|run| run.to_watch),
            Some(daemon.to_watch),
            daemon.to_socket,
        ]
        .into_iter()
        .zip(SERIES)
        {
            if let Some(spread) = spread {
                shapes.extend(row(y, series, spread));
            }
            y += ROW;
        }
        y += ROW;
    }
    for (power, label) in (-1..).zip(["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s"])
    {
        let at = x(10f64.powi(power));
        shapes.insert(
            0,
            format!(r##"<path d="M{at} 42V{}" stroke="#e4e8ec"/>"##, y - ROW),
        );
        shapes.push(text(at, y, r#"text-anchor="middle""#, label));
    }
    shapes.push(text(12.0, y + 26, SMALL_PRINT, setting));
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"930\" height=\"{}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}\n</svg>\n",
        y + 38,
        shapes.join("\n")
    )
}
