// Package rules checks the guest's requests to one origin against that origin's HTTP rules. It distrusts the guest,
// which may spell a request so that the origin reads it otherwise, and so rewrites each into the form that it checked.
package rules

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"quoll/internal/policy/httppath"
	"quoll/schemas/settings"
)

// overrides are headers with which a server would act on another method or path than was checked.
var overrides = []string{
	"x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url",
}

// DropOverrides leaves a server only the request's own method and path to act on.
func DropOverrides(header http.Header) {
	for name := range header {
		if slices.Contains(overrides, strings.ToLower(strings.ReplaceAll(name, "_", "-"))) { // To CGI, _ is -.
			delete(header, name)
		}
	}
}

// A Set is one origin's rules. The zero Set allows everything.
type Set struct {
	rules []*rule

	mu sync.Mutex // for each rule's recent
}

type rule struct {
	settings.Rule
	paths  []httppath.Pattern
	recent []time.Time // of the requests in the last minute, if they are limited
}

// NewSet fails if a rule has a malformed path.
func NewSet(configs []settings.Rule) (*Set, error) {
	s := &Set{}
	for _, config := range configs {
		r := &rule{Rule: config}
		for _, text := range config.Paths {
			pattern, err := httppath.Parse(text)
			if err != nil {
				return nil, err
			}
			if config.IgnoreCase {
				pattern = pattern.IgnoringCase()
			}
			r.paths = append(r.paths, pattern)
		}
		s.rules = append(s.rules, r)
	}
	return s, nil
}

// Equals reports whether the set has exactly these rules.
func (s *Set) Equals(configs []settings.Rule) bool {
	return slices.EqualFunc(s.rules, configs, func(r *rule, config settings.Rule) bool {
		return reflect.DeepEqual(r.Rule, config)
	})
}

// selective reports whether the rule says what is allowed. One that does not only limits the rate.
func (r *rule) selective() bool { return len(r.Methods)+len(r.Paths) > 0 }

func (r *rule) hasPaths() bool { return len(r.paths) > 0 }

// allowsAnyBody is false for a rule that allows nothing, or only some pushes or the downloads of Git LFS.
func (r *rule) allowsAnyBody() bool { return r.selective() && !r.LFSDownload && !r.GitPush }

func (r *rule) covers(method, path, query string) bool {
	if len(r.Methods) > 0 && !slices.Contains(r.Methods, method) {
		return false
	}
	matches := func(p httppath.Pattern) bool { return p.Matches(path, query) }
	return !r.hasPaths() || slices.ContainsFunc(r.paths, matches)
}

func (r *rule) String() string {
	methods := cmp.Or(strings.Join(r.Methods, " "), "any method")
	paths := cmp.Or(strings.Join(r.Paths, " "), "any path")
	return fmt.Sprintf("%q allows %s to %s", r.Name, methods, paths)
}

// Admit returns nil if the request may be sent. It changes the request into exactly the one that it has checked.
func (s *Set) Admit(request *http.Request) *Refusal {
	if !slices.ContainsFunc(s.rules, (*rule).selective) {
		return s.count(s.rules)
	}
	DropOverrides(request.Header)
	path := request.URL.EscapedPath()
	if slices.ContainsFunc(s.rules, (*rule).hasPaths) {
		var err error
		path, err = httppath.Normalise(path)
		if err != nil {
			return &Refusal{Reason: "HTTP rules cannot judge this path, since " + err.Error()}
		}
		request.URL.RawPath = path
		request.URL.Path, _ = url.PathUnescape(path) // Normalise has checked the escapes.
	}
	var covering []*rule
	for _, r := range s.rules {
		if r.covers(request.Method, path, request.URL.RawQuery) {
			covering = append(covering, r)
		}
	}
	if !slices.ContainsFunc(covering, (*rule).selective) {
		return s.refuseUncovered()
	}
	if refusal := admitBody(request, covering); refusal != nil {
		return refusal
	}
	return s.count(covering)
}

func admitBody(request *http.Request, covering []*rule) *Refusal {
	switch {
	case slices.ContainsFunc(covering, (*rule).allowsAnyBody):
		return nil
	case slices.ContainsFunc(covering, func(r *rule) bool { return r.GitPush }):
		return admitPush(request, pushGrantOf(covering))
	}
	return admitLFSDownload(request)
}

// refuseUncovered says what the rules do allow.
func (s *Set) refuseUncovered() *Refusal {
	reason := "it is outside the HTTP rules"
	for _, r := range s.rules {
		if r.selective() {
			reason += "; " + r.String()
		}
	}
	return &Refusal{Reason: reason}
}

// count takes a request from each rule's allowance for the last minute, or from none.
func (s *Set) count(rules []*rule) *Refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, r := range rules {
		for len(r.recent) > 0 && now.Sub(r.recent[0]) >= time.Minute {
			r.recent = r.recent[1:]
		}
		if r.PerMinute > 0 && len(r.recent) == int(r.PerMinute) {
			reason := fmt.Sprintf("the HTTP rule %q allows %d requests a minute", r.Name, r.PerMinute)
			return &Refusal{Reason: reason, RetryAfter: time.Minute - now.Sub(r.recent[0])}
		}
	}
	for _, r := range rules {
		if r.PerMinute > 0 {
			r.recent = append(r.recent, now)
		}
	}
	return nil
}
