//! The README's chart: each load's median and p99, on a logarithmic scale.

use super::arm::Arm;
use super::run::{Run, rounded};

const LEFT: f64 = 170.0;
const PER_DECADE: f64 = 95.0;
const ROW: usize = 17;
const SERIES: [(&str, &str); 3] = [
    ("kubelet alone, on a watch", "#8c959f"),
    ("podip-observer, on a watch", "#0969da"),
    ("podip-observer, on its socket", "#1a7f37"),
];

fn x(millis: f64) -> f64 {
    (LEFT + (millis.max(0.1).log10() + 1.0) * PER_DECADE).round()
}

fn text(x: f64, y: usize, style: &str, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" {style}>{text}</text>"#)
}

pub fn draw(setting: &str, runs: &[Run]) -> String {
    let mut shapes = vec![text(
        12.0,
        24,
        r#"font-size="15" font-weight="bold""#,
        "From a pod's address to its IP being visible: median, with a line to p99",
    )];
    for (left, (name, colour)) in [12.0, 230.0, 460.0].into_iter().zip(SERIES) {
        shapes.push(format!(
            r#"<circle cx="{}" cy="44" r="5" fill="{colour}"/>"#,
            left + 5.0
        ));
        shapes.push(text(left + 16.0, 48, "", name));
    }
    let mut y = 76;
    for daemon in runs
        .iter()
        .filter(|run| run.arm == Arm::Daemon.name() && run.is_charted)
    {
        let kubelet = runs
            .iter()
            .find(|run| run.arm == Arm::Kubelet.name() && run.load == daemon.load);
        shapes.push(text(12.0, y + ROW + 4, "", &daemon.load));
        for (spread, (_, colour)) in [
            kubelet.map(|run| run.to_watch),
            Some(daemon.to_watch),
            daemon.to_socket,
        ]
        .into_iter()
        .zip(SERIES)
        {
            if let Some(spread) = spread {
                let (median, tail) = (x(spread.p50), x(spread.p99));
                shapes.push(format!(
                    r#"<path d="M{median} {y}H{tail}" stroke="{colour}" stroke-width="2"/>"#
                ));
                shapes.push(format!(
                    r#"<circle cx="{median}" cy="{y}" r="5" fill="{colour}"/>"#
                ));
                shapes.push(text(
                    median - 9.0,
                    y + 4,
                    r#"text-anchor="end""#,
                    &format!("{} ms", rounded(spread.p50)),
                ));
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
            format!(r##"<path d="M{at} 62V{}" stroke="#e4e8ec"/>"##, y - ROW),
        );
        shapes.push(text(at, y, r#"text-anchor="middle""#, label));
    }
    shapes.push(text(
        12.0,
        y + 26,
        r##"fill="#57606a" font-size="11""##,
        setting,
    ));
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"780\" height=\"{}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}\n</svg>\n",
        y + 38,
        shapes.join("\n")
    )
}
