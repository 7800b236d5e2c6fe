package report

import (
	"bufio"
	"crypto/sha256"
	_ "embed" // the page's style and script
	"encoding/base64"
	"fmt"
	"html"
	"strconv"
	"strings"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/report/terminal"
)

var (
	//go:embed page.css
	pageStyle string
	//go:embed page.js
	pageScript string
)

var exposureLooks = [exposures]struct{ class, label string }{
	Reruns:    {"reruns", "would rerun at boot"},
	Exposed:   {"exposed", "with other findings"},
	Uncertain: {"unknown", "unknown"},
	Clear:     {"clear", "clear"},
}

// page writes HTML. It stands in for html/template, whose use of reflection
// would keep every method of the cloud SDKs in the controller's binary.
type page struct{ w *bufio.Writer }

// put fills each %s of the markup with text, which stays text.
func (p page) put(markup string, texts ...string) {
	escaped := make([]any, len(texts))
	for i, text := range texts {
		escaped[i] = html.EscapeString(terminal.Safe(text))
	}
	_, _ = fmt.Fprintf(p.w, markup, escaped...)
}

func (r *Report) writeHTML(w *bufio.Writer) {
	p := page{w}
	p.put(`<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Userdata audit</title>
`, sourceHash(pageStyle), sourceHash(pageScript))
	_, _ = w.WriteString("<style>" + pageStyle + "</style>\n<script>" + pageScript + "</script>\n</head><body>\n")
	exposure, effort := r.headline()
	p.put("<header><h1>Userdata audit</h1><time>%s</time></header>\n<p>%s<br>%s</p>\n", r.Time.Format(time.RFC3339), exposure, effort)
	for _, text := range r.Errors {
		p.put("<p class=\"remark reruns\"><b>Incomplete:</b> %s</p>\n", text)
	}
	for _, text := range r.Notes {
		p.put("<p class=\"remark unknown\">%s</p>\n", text)
	}
	p.pools(r.Pools)
	p.machines(r)
	p.put("</body></html>\n")
}

// sourceHash lets the page's policy admit our own style and script, and no other.
func sourceHash(source string) string {
	sum := sha256.Sum256([]byte(source))
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (p page) pools(pools []Pool) {
	p.put(`<h2>Pools</h2><p class="legend">`)
	for _, look := range exposureLooks {
		p.put(`<span><i class="%s"></i>%s</span>`, look.class, look.label)
	}
	p.put(`</p><div class="pools"><table><thead><tr><th>Pool<th class="bar">Exposure`)
	p.put("<th class=n>Machines<th class=n>Rerun at boot<th class=n>Of those, outdated<th class=n>Live writes<th class=n>Restarts<th class=n>Pods evicted</thead><tbody>\n")
	for i := range pools {
		pool := &pools[i]
		p.put(`<tr><td><button value="%s">%s</button><small>%s</small><td>`, pool.Namespace+"/"+pool.Name, dash(pool.Name), pool.Namespace)
		p.bar(pool)
		for _, n := range []*int{&pool.Machines, &pool.RerunsAtBoot, &pool.OutdatedReruns, &pool.Live, &pool.Restarts, pool.Evictions} {
			p.put("<td class=n>%s", optional(n, Unknown))
		}
		p.put("</tr>\n")
	}
	p.put("</tbody></table></div>\n")
}

func (p page) bar(pool *Pool) {
	// Each part gets a least width, so that one machine in thousands can be seen.
	least, x := max(1, pool.Machines/100), 0
	var widths [exposures]int
	for exposure := range exposures {
		if n := *pool.count(exposure); n > 0 {
			widths[exposure] = max(n, least)
			x += widths[exposure]
		}
	}
	p.put(`<svg viewBox="0 0 %s 1" preserveAspectRatio="none">`, strconv.Itoa(x))
	x = 0
	for exposure, look := range exposureLooks {
		if width := widths[exposure]; width > 0 {
			p.put(`<rect class="%s" x="%s" width="%s" height="1"><title>%s %s</title></rect>`,
				look.class, strconv.Itoa(x), strconv.Itoa(width), optional(pool.count(Exposure(exposure)), ""), look.label)
			x += width
		}
	}
	p.put("</svg>")
}

func (p page) machines(r *Report) {
	p.put(`<h2>Machines</h2><form><input type="search" name="text" placeholder="Filter by any text" aria-label="Filter by any text">`)
	p.put(`<select name="pool" aria-label="Pool"><option value="">All pools`)
	for _, pool := range r.Pools {
		p.put(`<option value="%[1]s">%[1]s`, pool.Namespace+"/"+pool.Name)
	}
	p.put(`</select><select name="finding" aria-label="Finding"><option value="">With or without findings`)
	for _, finding := range Findings {
		p.put("<option>%s", string(finding))
	}
	p.put(`</select><output name="count"></output></form><div class="machines"><table><thead><tr><th>Machine<th>Pool<th>Node<th>Userdata`)
	p.put("<th>Recorded state<th>Enforce would<th class=findings>Findings</thead><tbody id=machines>\n")
	for i := range r.Machines {
		p.machine(&r.Machines[i])
	}
	p.put("</tbody></table></div><button id=more hidden>Show more</button>\n")
}

func (p page) machine(m *Machine) {
	p.put(`<tr class="%s" data-pool="%s" data-findings="%s">`,
		exposureLooks[m.Exposure()].class, m.Namespace+"/"+m.Pool, strings.Join(Names(m.Findings), " "))
	const cell = `<td title="%s">%s <small>%s</small> `
	p.put(cell, m.ProviderID, m.Name, m.Namespace+", age "+m.age())
	p.put(cell, "", dash(m.Pool), m.Provider)
	p.put(cell, "", dash(m.Node), strings.TrimPrefix(m.OSImage+", checks "+string(m.NodeChecks), ", "))
	size, evictions := "", ""
	if m.Size != nil {
		size = plural(*m.Size, "byte") + ", " + m.shortDigest()
	}
	if m.Enforce.Evictions != nil {
		evictions = "evicts " + plural(*m.Enforce.Evictions, "pod")
	}
	format := string(m.Format)
	if m.Source == FromClass {
		format += ", from the class"
	} else if m.Outdated != nil && *m.Outdated {
		format += ", outdated"
	}
	p.put(cell, m.Digest, format, size)
	p.put(cell, m.Message, dash(string(m.State)), strings.TrimPrefix(string(m.Reason)+", mode "+m.Mode, ", "))
	p.put(cell, m.Enforce.Message, m.Enforce.String(), evictions)
	p.put("<td>")
	for _, detail := range m.Details {
		p.put("<div><b>%s</b> %s</div> ", string(detail.Finding), detail.String())
	}
	for _, caveat := range m.Caveats {
		p.put(`<small title="%s">%s</small> `, caveat.Text(), string(caveat))
	}
	if m.Exposure() == Clear {
		p.put("none")
	}
	p.put("</tr>\n")
}
