// Package coding checks compressed bodies for keys without changing them. It trusts the origin with
// nothing but a bounded amount of memory.
package coding

import (
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const (
	// usualWindow is what servers' brotli and zstd remember of a body. Past maxWindow, a body is refused.
	usualWindow, maxWindow = 4 << 20, 16 << 20

	// maxPadding is how many zeros may follow a stream, as they do a tar archive that was written in blocks.
	maxPadding = 64 << 10
)

var (
	errTrailing      = errors.New("other data follows its end")
	errUnknownCoding = errors.New(
		"the reply's encoding is not gzip, deflate, br or zstd, so it cannot be checked for keys")
)

// An input is a compressed body. It gives a decoder no more than that asks for.
type input interface {
	flate.Reader

	// Peek waits for one byte, and returns all that have come. It returns none at the end.
	Peek() []byte
}

// A Coding is one Content-Encoding.
type Coding struct {
	// window returns how much a decoder must remember of a body that starts so. It is nil if that is always little.
	window func(head []byte) int64
	open   func(in input, window int64) (io.Reader, error)
}

var (
	gzipCoding = &Coding{open: openGzip}
	codings    = map[string]*Coding{
		"gzip":    gzipCoding,
		"x-gzip":  gzipCoding,
		"deflate": {open: openDeflate},
		"br":      {window: brotliWindow, open: openBrotli},
		"zstd":    {window: zstdWindow, open: openZstd},
	}

	// plain are the values that stand for no compression. Object stores send the last three.
	plain = []string{"", "identity", "none", "utf-8", "aws-chunked"}
)

// Named returns the coding that the values of a Content-Encoding field name, or nil for a body that is not compressed.
func Named(values []string) (*Coding, error) {
	var names []string
	for name := range strings.SplitSeq(strings.ToLower(strings.Join(values, ",")), ",") {
		name = strings.TrimSpace(name)
		if !slices.Contains(plain, name) {
			names = append(names, name)
		}
	}
	switch {
	case len(names) == 0:
		return nil, nil
	case len(names) > 1:
		return nil, errors.New("the reply is encoded more than once, so it cannot be checked for keys")
	case codings[names[0]] == nil:
		return nil, errUnknownCoding
	}
	return codings[names[0]], nil
}

// gzipMembers reads each member of a gzip body. The library would wait for the next before it returned the end of one.
type gzipMembers struct {
	in     input
	member *gzip.Reader
	ended  bool
}

func openGzip(in input, _ int64) (io.Reader, error) {
	return &gzipMembers{in: in, member: &gzip.Reader{}, ended: true}, nil
}

func (m *gzipMembers) Read(p []byte) (int, error) {
	if m.ended {
		if next := m.in.Peek(); len(next) == 0 || next[0] == 0 {
			return 0, io.EOF
		}
		if err := m.member.Reset(m.in); err != nil {
			return 0, err
		}
		m.member.Multistream(false)
	}
	n, err := m.member.Read(p)
	m.ended = errors.Is(err, io.EOF)
	if m.ended {
		return n, nil
	}
	return n, err
}

// openDeflate takes the standard's zlib, and the bare stream that some servers send instead.
func openDeflate(in input, _ int64) (io.Reader, error) {
	const method, deflate = 0x0f, 8
	if head := in.Peek(); len(head) > 0 && head[0]&method == deflate {
		return zlib.NewReader(in)
	}
	return flate.NewReader(in), nil
}

// brotliWindow reads WBITS, as in section 9.1 of RFC 7932.
func brotliWindow(head []byte) int64 {
	if head[0]&1 == 0 {
		return 1 << 16
	}
	return 1 << (17 + head[0]>>1&7)
}

func openBrotli(in input, _ int64) (io.Reader, error) { return brotli.NewReader(in), nil }

// zstdWindow leaves room for later frames, which may need more than the first.
func zstdWindow(head []byte) int64 {
	var frame zstd.Header
	if frame.Decode(head) != nil || frame.Skippable {
		return maxWindow
	}
	size := frame.WindowSize
	if frame.SingleSegment {
		size = frame.FrameContentSize
	}
	return int64(min(max(size, usualWindow), maxWindow))
}

func openZstd(in input, window int64) (io.Reader, error) {
	return zstd.NewReader(in,
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(uint64(window)))
}

// expectEnd reads what follows a stream. A guest's own decoder might find a key in anything but zeros.
func expectEnd(in io.Reader) error {
	rest, err := io.ReadAll(io.LimitReader(in, maxPadding+1))
	if err != nil {
		return err
	}
	if len(rest) > maxPadding || slices.ContainsFunc(rest, func(b byte) bool { return b != 0 }) {
		return errTrailing
	}
	return nil
}
