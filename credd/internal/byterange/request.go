// Package byterange keeps a guest from fetching a key in parts. It asks the origin for more than the guest did on both
// sides of each range, so that a key is seen whole, and cuts the guest's ranges out of the scrubbed reply.
package byterange

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// maxRanges is how many one request may ask for. The usual servers allow no more.
const maxRanges = 256

// fields are the headers that ask for ranges. Azure's storage has its own, which outranks the standard's.
var fields = []string{"X-Ms-Range", "Range"}

// An extent is the bytes from start up to, but without, end.
type extent struct{ start, end int64 }

// toTheEnd is the end of a range that names none.
const toTheEnd = math.MaxInt64

// A Request is the ranges that a guest has asked for.
type Request struct {
	field    string
	extents  []extent
	suffixes []int64 // lengths, counted from the end
}

// Parse returns nil unless the header asks for ranges of bytes as RFC 9110 says.
func Parse(header http.Header) *Request {
	for _, field := range fields {
		if value := header.Get(field); value != "" {
			return parse(field, value)
		}
	}
	return nil
}

func parse(field, value string) *Request {
	unit, list, _ := strings.Cut(value, "=")
	if !strings.EqualFold(unit, "bytes") || strings.Count(list, ",") >= maxRanges {
		return nil
	}
	r := &Request{field: field}
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		if item != "" && !r.add(item) {
			return nil
		}
	}
	if len(r.extents)+len(r.suffixes) == 0 {
		return nil
	}
	return r
}

func (r *Request) add(item string) (valid bool) {
	from, to, found := strings.Cut(item, "-")
	first, hasFirst := offset(from)
	last, hasLast := offset(to)
	switch {
	case found && from == "" && hasLast:
		r.suffixes = append(r.suffixes, last)
	case found && hasFirst && to == "":
		r.extents = append(r.extents, extent{first, toTheEnd})
	case hasFirst && hasLast && first <= last:
		r.extents = append(r.extents, extent{first, addSaturating(last, 1)})
	default:
		return false
	}
	return true
}

func offset(digits string) (int64, bool) {
	n, err := strconv.ParseUint(digits, 10, 63)
	return int64(n), err == nil
}

// addSaturating adds without overflowing.
func addSaturating(a, b int64) int64 { return min(a, toTheEnd-b) + b }

// Remove makes the header ask for the whole body.
func Remove(header http.Header) {
	for _, field := range fields {
		header.Del(field)
	}
	header.Del("If-Range")
}

// Widen makes the header ask for a margin on both sides of each range.
func (r *Request) Widen(header http.Header, margin int64) {
	var wide []extent
	for _, e := range r.extents {
		wide = append(wide, extent{max(0, e.start-margin), addSaturating(e.end, margin)})
	}
	var items []string
	for _, e := range merged(wide) {
		if e.end == toTheEnd {
			items = append(items, fmt.Sprintf("%d-", e.start))
		} else {
			items = append(items, fmt.Sprintf("%d-%d", e.start, e.end-1))
		}
	}
	if len(r.suffixes) > 0 {
		items = append(items, fmt.Sprintf("-%d", addSaturating(slices.Max(r.suffixes), margin)))
	}
	for _, field := range fields {
		header.Del(field)
	}
	header.Set(r.field, "bytes="+strings.Join(items, ","))
}

// within returns what the request comes to for a body of that size, in rising order.
func (r *Request) within(size int64) []extent {
	var found []extent
	for _, e := range r.extents {
		found = append(found, extent{e.start, min(e.end, size)})
	}
	for _, length := range r.suffixes {
		found = append(found, extent{max(0, size-length), size})
	}
	return merged(slices.DeleteFunc(found, func(e extent) bool { return e.start >= e.end }))
}

// merged sorts extents, and joins those that overlap.
func merged(extents []extent) (joined []extent) {
	slices.SortFunc(extents, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	for _, e := range extents {
		if last := len(joined) - 1; last >= 0 && e.start < joined[last].end {
			joined[last].end = max(joined[last].end, e.end)
		} else {
			joined = append(joined, e)
		}
	}
	return joined
}
