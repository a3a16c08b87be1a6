package meter

import (
	"net/http"
	"path"
	"regexp"
	"strings"
)

// A Kind says whether a request has a model use tokens.
type Kind int

// The kinds of request.
const (
	Free Kind = iota
	// Counted requests are answered with their counts.
	Counted
	// Deferred ones have the provider work later, so no reply says what they use.
	Deferred
)

// These match the ends of paths, since a gateway may put an API under any other.
var (
	countedPath = regexp.MustCompile(`(/v1/(messages|complete)|/completions|/responses(/compact)?|/embeddings|` +
		`/images/(generations|edits)|/memories/trace_summarize|/interactions|` +
		`:((stream)?(generatecontent|rawpredict)|embedcontent|batchembedcontents)|` +
		`/model/.+/(invoke(-with-response-stream)?|converse(-stream)?))$`)
	deferredPath = regexp.MustCompile(`(/v1/(messages/)?batches|/v1/threads/(.+/)?runs|:batchgeneratecontent|` +
		`/model-invocation-job|/async-invoke)$`)
	socketPath = regexp.MustCompile(`(/responses|/realtime|bidigeneratecontent[a-z]*)$`)

	pathParameters = regexp.MustCompile(`;[^/]*`)
	modelInPath    = regexp.MustCompile(`/models/([^/:]+):|/model/(.+)/[a-z-]+$`)
)

// Classify reads a path as loosely as any server might, so that no spelling of it goes uncounted.
func Classify(r *http.Request) Kind {
	name := strings.ToLower(strings.ReplaceAll(r.URL.Path, `\`, "/"))
	if strings.Contains(name, ";") {
		name = pathParameters.ReplaceAllString(name, "")
	}
	name = strings.TrimSuffix(path.Clean(strings.TrimSpace(name)), ".json")
	method := strings.ToUpper(r.Method)
	isRead := r.ContentLength == 0 && (method == http.MethodGet || method == http.MethodHead)
	switch {
	case r.Header.Get("Upgrade") != "" && socketPath.MatchString(name):
		return Counted
	case isRead || strings.HasSuffix(name, "/count-tokens:rawpredict"):
		return Free
	case countedPath.MatchString(name):
		return Counted
	case deferredPath.MatchString(name):
		return Deferred
	}
	return Free
}

// ModelOf returns the model that a request's path names, for the APIs whose replies may not. Otherwise it is empty.
func ModelOf(r *http.Request) string {
	match := modelInPath.FindStringSubmatch(r.URL.Path)
	if match == nil {
		return ""
	}
	return match[1] + match[2]
}
