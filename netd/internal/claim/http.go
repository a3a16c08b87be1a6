package claim

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const (
	// maxHead bounds a request's head, and a line of a chunked body.
	maxHead = 64 << 10
	// maxFields is as many headers as Node takes, and twenty times Apache's limit.
	maxFields = 2000
)

var (
	requestLine = regexp.MustCompile(`^(\S+) (\S+) (HTTP/1\.[01])$`)
	chunkLine   = regexp.MustCompile(`^([0-9a-fA-F]{1,15})(;[^\r\n"]*)?\r\n$`)
	authority   = regexp.MustCompile(`^(?i:https?|wss?)://([^/?#]*)`)
)

// ambiguous refuses what two servers might read in two ways, since one could find a request in it that we did not.
func ambiguous(what string) error { return &Refusal{"its HTTP request has " + what, true} }

// A head is a request up to its body.
type head struct {
	raw                     []byte
	method, target, version string
	fields                  []field
}

type field struct{ name, value string }

func (h head) values(name string) (values []string) {
	for _, f := range h.fields {
		if strings.EqualFold(f.name, name) {
			values = append(values, f.value)
		}
	}
	return values
}

// requests checks each request in turn, and stops after one that asks to change protocol.
func (s stream) requests() (upgraded bool, _ error) {
	for {
		s.in.idle()
		h, err := s.readHead()
		if err == nil {
			err = s.request(h)
		}
		if err != nil || h.values("Upgrade") != nil {
			return err == nil, unlessEnded(err)
		}
	}
}

// line appends one line to raw, and returns it without its end.
func (s stream) line(raw *[]byte) (string, error) {
	for start := len(*raw); ; {
		part, err := s.in.ReadSlice('\n')
		if *raw = append(*raw, part...); len(*raw) > maxHead {
			return "", ambiguous("a head that is too long")
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return strings.TrimSuffix(strings.TrimSuffix(string((*raw)[start:]), "\n"), "\r"), err
		}
	}
}

func (s stream) readHead() (h head, err error) {
	var line string
	for line == "" {
		if line, err = s.line(&h.raw); err != nil {
			return h, err
		}
	}
	parts := requestLine.FindStringSubmatch(line)
	if parts == nil || !httpguts.ValidHeaderFieldName(parts[1]) || !httpguts.ValidHeaderFieldValue(parts[2]) {
		return h, ambiguous("a malformed first line")
	}
	h.method, h.target, h.version = parts[1], parts[2], parts[3]
	h.fields, err = s.readFields(&h.raw)
	return h, err
}

func (s stream) readFields(raw *[]byte) (fields []field, _ error) {
	for {
		line, err := s.line(raw)
		if err != nil || line == "" {
			return fields, err
		}
		if len(fields) == maxFields {
			return nil, ambiguous(fmt.Sprint("more than ", maxFields, " headers"))
		}
		name, value, ok := strings.Cut(line, ":")
		if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, ambiguous("a malformed header")
		}
		fields = append(fields, field{name, strings.Trim(value, " \t")})
	}
}

func (s stream) request(h head) error {
	claims := h.values("Host")
	if url := authority.FindStringSubmatch(h.target); url != nil {
		claims = append(claims, url[1])
	} else if h.method == "CONNECT" || h.target[0] != '/' && h.target != "*" {
		claims = append(claims, h.target)
	}
	for i := range claims {
		claims[i] = withoutPort(claims[i])
	}
	if reason := s.judge("HTTP Host", claims...); reason != "" {
		return &Refusal{reason, true}
	}
	length, chunked, err := h.framing()
	if err == nil && s.Forward != nil {
		h.raw, err = s.Forward.rewrite(h)
	}
	if err == nil {
		_, err = s.out.Write(h.raw)
	}
	if err != nil {
		return err
	} else if chunked {
		return s.chunks()
	}
	return s.pass(length)
}

func (h head) framing() (length uint64, chunked bool, err error) {
	lengths, codings := h.values("Content-Length"), h.values("Transfer-Encoding")
	switch {
	case len(lengths)+len(codings) > 1:
		err = ambiguous("two lengths")
	case codings != nil:
		if chunked = strings.EqualFold(codings[0], "chunked") && h.version == "HTTP/1.1"; !chunked {
			err = ambiguous("an unknown Transfer-Encoding")
		}
	case lengths != nil:
		if length, err = strconv.ParseUint(lengths[0], 10, 63); err != nil {
			err = ambiguous("a malformed Content-Length")
		}
	}
	return length, chunked, err
}

func (s stream) chunks() error {
	for {
		var raw []byte
		s.in.idle()
		if _, err := s.line(&raw); err != nil {
			return err
		}
		parts := chunkLine.FindSubmatch(raw)
		if parts == nil {
			return ambiguous("a malformed chunk")
		}
		size, _ := strconv.ParseUint(string(parts[1]), 16, 64) // It has at most 15 digits.
		if size == 0 {
			return s.trailer(raw)
		}
		if _, err := s.out.Write(raw); err != nil {
			return err
		}
		if err := s.pass(size); err != nil {
			return err
		}
		if end, err := s.in.Peek(2); err != nil {
			return err
		} else if string(end) != "\r\n" {
			return ambiguous("a malformed chunk")
		}
		if err := s.pass(2); err != nil {
			return err
		}
	}
}

func (s stream) trailer(raw []byte) error {
	fields, err := s.readFields(&raw)
	if err != nil {
		return err
	} else if (head{fields: fields}).values("Host") != nil {
		return ambiguous("a Host in its trailer")
	}
	_, err = s.out.Write(raw)
	return err
}

// rewrite keeps the proxy from answering a request itself, which could show the guest its password.
func (f *Forward) rewrite(h head) ([]byte, error) {
	if h.target[0] != '/' || strings.EqualFold(h.method, "TRACE") || strings.EqualFold(h.method, "CONNECT") {
		return nil, &Refusal{"that request is not sent through a proxy", true}
	}
	var out strings.Builder
	fmt.Fprintf(&out, "%s http://%s%s %s\r\nHost: %[2]s\r\n", h.method, f.Authority, h.target, h.version)
	for _, field := range h.fields {
		if name := strings.ToLower(field.name); name != "host" && name != "max-forwards" && name != "proxy-authorization" {
			fmt.Fprintf(&out, "%s: %s\r\n", field.name, field.value)
		}
	}
	if f.Authorization != "" {
		fmt.Fprintf(&out, "Proxy-Authorization: %s\r\n", f.Authorization)
	}
	return []byte(out.String() + "\r\n"), nil
}

// Forbid tells a client of plain HTTP why it was refused.
func Forbid(w io.Writer, text string) error {
	_, err := fmt.Fprintf(w, "HTTP/1.1 403 Forbidden by Quoll\r\nContent-Type: text/plain; charset=utf-8\r\n"+
		"Content-Length: %d\r\nConnection: close\r\n\r\n%s\n", len(text)+1, text)
	return err
}
