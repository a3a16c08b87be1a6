package broker

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

type packer interface {
	io.WriteCloser
	Flush() error
}

// packers are by Content-Encoding. Each is at its quickest.
var packers = map[string]func(io.Writer) packer{
	"gzip": func(w io.Writer) packer {
		p, _ := gzip.NewWriterLevel(w, 1) // The level is valid.
		return p
	},
	"deflate": func(w io.Writer) packer {
		p, _ := zlib.NewWriterLevel(w, 1) // The level is valid.
		return p
	},
	"bare deflate": func(w io.Writer) packer {
		p, _ := flate.NewWriter(w, 1) // The level is valid.
		return p
	},
	"br": func(w io.Writer) packer { return brotli.NewWriterLevel(w, 2) },
	"zstd": func(w io.Writer) packer {
		p, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithWindowSize(1<<20))
		return p
	},
}

var encodings = []string{"identity", "gzip", "deflate", "br", "zstd"}

type plainPacker struct{ *bufio.Writer }

func (u plainPacker) Close() error { return u.Flush() }

func newPacker(encoding string, w io.Writer) packer {
	if packers[encoding] == nil {
		return plainPacker{bufio.NewWriter(w)}
	}
	return packers[encoding](w)
}

func pack(encoding string, plain []byte) []byte {
	var out bytes.Buffer
	p := newPacker(encoding, &out)
	_, _ = p.Write(plain) // A buffer cannot fail.
	_ = p.Close()
	return out.Bytes()
}

// A lazyUnpacker reads nothing until it is read.
type lazyUnpacker struct {
	encoding string
	source   io.Reader
	plain    io.Reader
}

func (u *lazyUnpacker) Read(p []byte) (int, error) {
	if u.plain == nil {
		plain, err := u.open()
		if err != nil {
			return 0, err
		}
		u.plain = plain
	}
	return u.plain.Read(p)
}

func (u *lazyUnpacker) open() (io.Reader, error) {
	switch u.encoding {
	case "gzip":
		return gzip.NewReader(u.source)
	case "deflate":
		return zlib.NewReader(u.source)
	case "br":
		return brotli.NewReader(u.source), nil
	case "zstd":
		return zstd.NewReader(u.source, zstd.WithDecoderConcurrency(1))
	}
	return u.source, nil
}

// unpack returns as much as can be decoded.
func unpack(encoding string, data []byte) []byte {
	plain, _ := io.ReadAll(&lazyUnpacker{encoding: encoding, source: bytes.NewReader(data)})
	return plain
}
