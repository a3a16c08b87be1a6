package broker

import (
	"errors"
	"io"
	"net/http"
	"strconv"

	"quoll/credd/internal/byterange"
	"quoll/credd/internal/coding"
	"quoll/credd/internal/scrub"
)

// maxMeasured is the largest compressed body of which the guest gets a range. It must be fetched whole to be checked,
// once for each request. For a larger one the guest gets the whole, as from a server that knows no ranges.
const maxMeasured = 64 << 20

var (
	errUnexpectedPart = errors.New(
		"the reply is a part that no well-formed Range asked for, so it cannot be checked for keys")
	errCannotRepeat = errors.New(
		"the range cannot be checked for keys without repeating the request, which is not a plain GET")
)

// scrubPartial takes the guest's own request, and the response to a wider one.
func (e *exchange) scrubPartial(
	r *http.Request, wanted *byterange.Request, response *http.Response,
) (*http.Response, error) {
	compression, err := coding.Named(response.Header.Values("Content-Encoding"))
	switch {
	case err != nil:
		return nil, err
	case wanted == nil:
		return nil, errUnexpectedPart
	case compression != nil:
		_ = response.Body.Close() // It cannot be decoded without its start.
		return e.fetchCompressedRange(r, wanted)
	}
	scrubPart := func(part io.Reader) io.Reader { return e.masker.Reader(part, scrub.Bulk) }
	parts, err := byterange.ReadParts(response, e.margin, scrubPart)
	if err != nil {
		return nil, err
	}
	return e.cutRanges(r, wanted, response, parts)
}

// cutRanges answers with the guest's ranges. It closes the response unless it returns that.
func (e *exchange) cutRanges(
	r *http.Request, wanted *byterange.Request, response *http.Response, parts *byterange.Parts,
) (*http.Response, error) {
	body, err := wanted.Answer(response, parts, e.masker.Text)
	if err == nil {
		rest := io.LimitReader(response.Body, e.margin+1)
		replaceBody(response, io.MultiReader(body, marginDrainer{rest}))
		return response, nil
	}
	_ = response.Body.Close() // It is of no use.
	if errors.Is(err, byterange.ErrUnsatisfiable) {
		again, _, err := e.fetchAgain(r) // The origin then says so in its own words.
		return again, err
	}
	return nil, err
}

// A marginDrainer reads the margin after the last range, so that the origin's connection can be used again.
type marginDrainer struct{ rest io.Reader }

func (d marginDrainer) Read([]byte) (int, error) {
	_, _ = io.Copy(io.Discard, d.rest) // The guest has all that it asked for.
	return 0, io.EOF
}

// fetchAgain repeats a request, and returns the scrubbed response only if that is whole.
func (e *exchange) fetchAgain(r *http.Request) (*http.Response, coding.Outcome, error) {
	if r.Method != http.MethodGet || r.Body != nil {
		return nil, 0, errCannotRepeat
	}
	response, err := e.send(r)
	if err != nil {
		return nil, 0, err
	}
	if byterange.IsPartial(response) {
		_ = response.Body.Close() // It is of no use.
		return nil, 0, errUnexpectedPart
	}
	outcome, err := e.scrubWhole(r, response)
	if err != nil {
		_ = response.Body.Close() // It has failed already.
		return nil, 0, err
	}
	return response, outcome, nil
}

func withoutRange(r *http.Request) *http.Request {
	whole := r.Clone(r.Context())
	byterange.Remove(whole.Header)
	return whole
}

// fetchCompressedRange cuts a range out of the whole body. The answer says how large that is, so all of it must be
// clean.
func (e *exchange) fetchCompressedRange(r *http.Request, wanted *byterange.Request) (*http.Response, error) {
	response, outcome, err := e.fetchAgain(withoutRange(r))
	if err != nil || response.StatusCode != http.StatusOK || outcome == coding.Masked {
		return response, err
	}
	size := response.ContentLength
	if outcome == coding.Flowing {
		version := versionOf(response)
		size, err = io.Copy(io.Discard, io.LimitReader(response.Body, maxMeasured+1))
		_ = response.Body.Close() // It was only to be measured.
		clean := err == nil && size <= maxMeasured
		response, outcome, err = e.fetchAgain(withoutRange(r))
		if err != nil || response.StatusCode != http.StatusOK || outcome == coding.Masked {
			return response, err
		}
		if !clean || versionOf(response) != version {
			return response, nil
		}
	}
	return e.cutRanges(r, wanted, response, byterange.Whole(response, size))
}

// A bodyVersion tells one state of a body from another, as far as its head does.
type bodyVersion struct{ etag, lastModified, encoding string }

func versionOf(response *http.Response) bodyVersion {
	header := response.Header
	return bodyVersion{header.Get("Etag"), header.Get("Last-Modified"), header.Get("Content-Encoding")}
}

// checkLength is for a response with no body. It keeps the size of a compressed one only if that has been fetched and
// found clean.
func (e *exchange) checkLength(r *http.Request, response *http.Response) {
	compression, err := coding.Named(response.Header.Values("Content-Encoding"))
	if compression == nil && err == nil {
		return
	}
	length := response.Header.Get("Content-Length")
	if length == "" && response.Header.Get("Content-Range") == "" {
		return
	}
	if r.Method == http.MethodHead && response.StatusCode == http.StatusOK && e.cleanLength(r) == length {
		return
	}
	response.Header.Del("Content-Length")
	response.Header.Del("Content-Range")
}

// cleanLength returns the length of the body that a HEAD is about. It returns "" unless the origin's rules allow a GET,
// and that body holds no key.
func (e *exchange) cleanLength(head *http.Request) string {
	get := withoutRange(head)
	get.Method = http.MethodGet
	if e.keys.origins[e.address].Admit(get) != nil {
		return ""
	}
	response, outcome, err := e.fetchAgain(get)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	if outcome != coding.Clean {
		return ""
	}
	return strconv.FormatInt(response.ContentLength, 10)
}
