package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
)

// chart draws each ratio that has a target as a bar from 1, on a scale that doubles at each line.
func (b *bench) chart() []byte {
	const width, origin, perDoubling, top, line = 900, 590, 60, 56, 24
	x := func(ratio float64) float64 { return origin + perDoubling*min(max(math.Log2(ratio), -3), 4.2) }
	rows := slices.DeleteFunc(slices.Clone(b.rows), func(r row) bool { return r.target == 0 })
	bottom := top + line*len(rows)
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" `+
		`font-family="sans-serif" font-size="12">`+"\n", width, bottom+12)
	fmt.Fprintf(&svg, `<rect width="100%%" height="100%%" fill="white"/>`+"\n"+
		`<text x="10" y="20" font-weight="bold">Quoll's cost over its peer's (%s). `+
		`Left is better. A black mark is the target.</text>`+"\n", b.accel)
	for ratio := 0.125; ratio <= 16; ratio *= 2 {
		fmt.Fprintf(&svg, `<path d="M%.0f %d V%d" stroke="#ccc"/>`+
			`<text x="%.0[1]f" y="%[4]d" text-anchor="middle">%g</text>`+"\n", x(ratio), top-6, bottom, top-12, ratio)
	}
	for i, r := range rows {
		ratio, y := median(r.ratios()), top+i*line
		color := "#e0862b"
		if ratio <= r.target {
			color = "#2a7fbf"
		}
		fmt.Fprintf(&svg, `<text x="10" y="%d">%s</text>`, y+14, html.EscapeString(r.work+", against "+r.peer))
		fmt.Fprintf(&svg, `<rect x="%.0f" y="%d" width="%.0f" height="14" fill="%s"/>`,
			min(x(ratio), origin), y+3, max(1, math.Abs(x(ratio)-origin)), color)
		fmt.Fprintf(&svg, `<path d="M%.0f %d v20" stroke="black" stroke-width="2"/>`+
			`<text x="%d" y="%d" text-anchor="end">%.2f</text>`+"\n", x(r.target), y, width-10, y+14, ratio)
	}
	return append(svg.Bytes(), "</svg>\n"...)
}
