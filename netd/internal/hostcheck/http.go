package hostcheck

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
func ambiguous(what string) error {
	return &Refusal{Reason: "its HTTP request has " + what, PlainHTTP: true}
}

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

// copyHTTP1 checks each request in turn, and stops after one that asks to change protocol.
func (s stream) copyHTTP1() (upgraded bool, _ error) {
	for {
		s.in.awaitData()
		h, err := s.readHead()
		if err != nil {
			return false, ignoreEOF(err)
		}
		if err := s.copyRequest(h); err != nil {
			return false, ignoreEOF(err)
		}
		if h.values("Upgrade") != nil {
			return true, nil
		}
	}
}

// readLine appends one line to raw, and returns it without its end.
func (s stream) readLine(raw *[]byte) (string, error) {
	start := len(*raw)
	for {
		part, err := s.in.ReadSlice('\n')
		*raw = append(*raw, part...)
		if len(*raw) > maxHead {
			return "", ambiguous("a head that is too long")
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			line := strings.TrimSuffix(string((*raw)[start:]), "\n")
			return strings.TrimSuffix(line, "\r"), err
		}
	}
}

func (s stream) readHead() (h head, err error) {
	var line string
	for line == "" {
		if line, err = s.readLine(&h.raw); err != nil {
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
		line, err := s.readLine(raw)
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

// copyRequest checks a head, and passes it on with its body.
func (s stream) copyRequest(h head) error {
	hosts := h.values("Host")
	if url := authority.FindStringSubmatch(h.target); url != nil {
		hosts = append(hosts, url[1])
	} else if h.method == "CONNECT" || h.target[0] != '/' && h.target != "*" {
		hosts = append(hosts, h.target)
	}
	for i := range hosts {
		hosts[i] = withoutPort(hosts[i])
	}
	if reason := s.whyRefused("HTTP Host", hosts); reason != "" {
		return &Refusal{Reason: reason, PlainHTTP: true}
	}
	length, chunked, err := h.framing()
	if err != nil {
		return err
	}
	if s.Forward != nil {
		h.raw, err = s.Forward.rewrite(h)
		if err != nil {
			return err
		}
	}
	if _, err := s.out.Write(h.raw); err != nil {
		return err
	}
	if chunked {
		return s.copyChunks()
	}
	return s.copyN(length)
}

// framing says where the request's body ends.
func (h head) framing() (length uint64, chunked bool, _ error) {
	lengths, codings := h.values("Content-Length"), h.values("Transfer-Encoding")
	switch {
	case len(lengths)+len(codings) > 1:
		return 0, false, ambiguous("two lengths")
	case codings != nil:
		if !strings.EqualFold(codings[0], "chunked") || h.version != "HTTP/1.1" {
			return 0, false, ambiguous("an unknown Transfer-Encoding")
		}
		return 0, true, nil
	case lengths != nil:
		length, err := strconv.ParseUint(lengths[0], 10, 63)
		if err != nil {
			return 0, false, ambiguous("a malformed Content-Length")
		}
		return length, false, nil
	}
	return 0, false, nil
}

func (s stream) copyChunks() error {
	for {
		var raw []byte
		s.in.awaitData()
		if _, err := s.readLine(&raw); err != nil {
			return err
		}
		parts := chunkLine.FindSubmatch(raw)
		if parts == nil {
			return ambiguous("a malformed chunk")
		}
		size, _ := strconv.ParseUint(string(parts[1]), 16, 64) // It has at most 15 digits.
		if size == 0 {
			return s.copyTrailer(raw)
		}
		if _, err := s.out.Write(raw); err != nil {
			return err
		}
		if err := s.copyN(size); err != nil {
			return err
		}
		end, err := s.in.Peek(2)
		if err != nil {
			return err
		}
		if string(end) != "\r\n" {
			return ambiguous("a malformed chunk")
		}
		if err := s.copyN(2); err != nil {
			return err
		}
	}
}

// copyTrailer takes the line of the last chunk, which has not been passed on yet.
func (s stream) copyTrailer(raw []byte) error {
	fields, err := s.readFields(&raw)
	if err != nil {
		return err
	}
	if (head{fields: fields}).values("Host") != nil {
		return ambiguous("a Host in its trailer")
	}
	_, err = s.out.Write(raw)
	return err
}

// rewrite returns a head as a proxy takes it. It keeps the proxy from answering a request itself, which could show the
// guest its password.
func (f *Forward) rewrite(h head) ([]byte, error) {
	if h.target[0] != '/' || strings.EqualFold(h.method, "TRACE") || strings.EqualFold(h.method, "CONNECT") {
		return nil, &Refusal{Reason: "that request is not sent through a proxy", PlainHTTP: true}
	}
	var out strings.Builder
	fmt.Fprintf(&out, "%s http://%s%s %s\r\nHost: %[2]s\r\n", h.method, f.Authority, h.target, h.version)
	for _, field := range h.fields {
		name := strings.ToLower(field.name)
		if name != "host" && name != "max-forwards" && name != "proxy-authorization" {
			fmt.Fprintf(&out, "%s: %s\r\n", field.name, field.value)
		}
	}
	if f.Authorization != "" {
		fmt.Fprintf(&out, "Proxy-Authorization: %s\r\n", f.Authorization)
	}
	return []byte(out.String() + "\r\n"), nil
}

// WriteForbidden tells a client of plain HTTP why it was refused.
func WriteForbidden(w io.Writer, text string) error {
	_, err := fmt.Fprintf(w, "HTTP/1.1 403 Forbidden by Quoll\r\nContent-Type: text/plain; charset=utf-8\r\n"+
		"Content-Length: %d\r\nConnection: close\r\n\r\n%s\n", len(text)+1, text)
	return err
}
