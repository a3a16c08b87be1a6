package transfer

import (
	"bytes"
	"strconv"
	"strings"
)

// maxRemarks bounds what is kept of a guest's stderr.
const maxRemarks = 4 << 10

// remarks are a guest's stderr. If total is set, it gets the number on the first line.
type remarks struct {
	bytes.Buffer
	total func(int64)
}

func (r *remarks) Write(p []byte) (int, error) {
	r.Buffer.Write(p[:min(len(p), maxRemarks-r.Len())])
	if first, _, whole := strings.Cut(r.String(), "\n"); whole && r.total != nil {
		if size, err := strconv.ParseInt(first, 10, 64); err == nil {
			r.total(max(size, 0))
			r.Next(len(first) + 1)
		}
		r.total = nil
	}
	return len(p), nil
}
