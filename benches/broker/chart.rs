//! The bar chart in docs/performance.md.

use crate::measure::{Samples, Spread};

const LEFT: f64 = 210.0;
const FULL_WIDTH: f64 = 440.0;
const ROW_HEIGHT: usize = 28;
const OURS: &str = "#2a6fdb";
const THEIRS: &str = "#9aa3ad";

pub fn draw(samples: &Samples) -> String {
    let bars = [
        ("Issue: sibroker", "sibroker issue", "direct issue", OURS),
        ("sibroker, every caller new", "sibroker new callers", "direct issue", OURS),
        ("Vault", "vault issue", "direct issue", THEIRS),
        ("Revoke: sibroker", "sibroker revoke", "direct revoke", OURS),
        ("Vault", "vault revoke", "direct revoke", THEIRS),
    ];
    let x = |share: f64| (LEFT + share * FULL_WIDTH).round();
    let (bottom, direct) = (60 + bars.len() * ROW_HEIGHT, x(1.0));
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="16" y="26" font-size="15">Rate as a share of calling Consul directly (median and range)</text>
<line x1="{direct}" x2="{direct}" y1="40" y2="{bottom}" stroke="#444" stroke-dasharray="4"/>
<text x="{direct}" y="{}" text-anchor="middle">direct = 1</text>
"##,
        bottom + 28,
        bottom + 16
    );
    for (row, (label, name, base, colour)) in bars.into_iter().enumerate() {
        let Spread { median, least, most } = samples.ratio(name, base).unwrap();
        let top = 44 + row * ROW_HEIGHT + if base == "direct revoke" { 14 } else { 0 };
        let (middle, text) = (top + 10, top + 15);
        svg += &format!(
            r##"<text x="{}" y="{text}" text-anchor="end">{label}</text>
<rect x="{LEFT}" y="{top}" width="{}" height="20" fill="{colour}"/>
<line x1="{}" x2="{}" y1="{middle}" y2="{middle}" stroke="#111"/>
<text x="{}" y="{text}">{median:.2}</text>
"##,
            LEFT - 8.0,
            x(median) - LEFT,
            x(least),
            x(most),
            x(most) + 8.0
        );
    }
    svg + "</svg>\n"
}
