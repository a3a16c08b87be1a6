// Package rules judges the guest's requests to one origin by that origin's HTTP rules.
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

// overrides are headers with which a server would act on another method or path than was judged.
var overrides = []string{"x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"}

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
	mu    sync.Mutex
	rules []*rule
}

type rule struct {
	settings.Rule
	paths  []httppath.Pattern
	recent []time.Time // of the requests in the last minute, if they are limited
}

// A Refusal is why a request is not sent.
type Refusal struct {
	Reason string

	// RetryAfter is zero unless waiting would help.
	RetryAfter time.Duration

	// Status is zero, for a 403, unless the client is only to ask in another way. That is not journalled.
	Status int
}

// Error makes a Refusal the error of a body that is refused while it is read.
func (r *Refusal) Error() string { return r.Reason }

// Add adds a rule.
func (s *Set) Add(config settings.Rule) error {
	r := &rule{Rule: config}
	for _, text := range config.Paths {
		pattern, err := httppath.Parse(text)
		if err != nil {
			return err
		}
		if config.IgnoreCase {
			pattern = pattern.IgnoringCase()
		}
		r.paths = append(r.paths, pattern)
	}
	s.rules = append(s.rules, r)
	return nil
}

// Is reports whether the set has exactly these rules.
func (s *Set) Is(configs []settings.Rule) bool {
	return slices.EqualFunc(s.rules, configs, func(r *rule, config settings.Rule) bool { return reflect.DeepEqual(r.Rule, config) })
}

// selective reports whether the rule says what is allowed. One that does not only limits the rate.
func (r *rule) selective() bool { return len(r.Methods)+len(r.Paths) > 0 }

func (r *rule) covers(method, path, query string) bool {
	return (len(r.Methods) == 0 || slices.Contains(r.Methods, method)) &&
		(len(r.paths) == 0 || slices.ContainsFunc(r.paths, func(p httppath.Pattern) bool { return p.Matches(path, query) }))
}

func (r *rule) String() string {
	return fmt.Sprintf("%q allows %s to %s", r.Name, cmp.Or(strings.Join(r.Methods, " "), "any method"), cmp.Or(strings.Join(r.Paths, " "), "any path"))
}

// Admit changes the request into the one that it judges. It returns nil if that may be sent.
func (s *Set) Admit(request *http.Request) *Refusal {
	selective := slices.DeleteFunc(slices.Clone(s.rules), func(r *rule) bool { return !r.selective() })
	if len(selective) == 0 {
		return s.count(s.rules)
	}
	DropOverrides(request.Header)
	path := request.URL.EscapedPath()
	if slices.ContainsFunc(selective, func(r *rule) bool { return len(r.paths) > 0 }) {
		var err error
		if path, err = httppath.Normalise(path); err != nil {
			return &Refusal{Reason: "HTTP rules cannot judge this path, since " + err.Error()}
		}
		request.URL.RawPath = path
		request.URL.Path, _ = url.PathUnescape(path) // Normalise has.
	}
	covering := slices.DeleteFunc(slices.Clone(s.rules), func(r *rule) bool { return !r.covers(request.Method, path, request.URL.RawQuery) })
	if slices.ContainsFunc(covering, (*rule).selective) {
		if !slices.ContainsFunc(covering, func(r *rule) bool { return r.selective() && !r.LFSDownload }) {
			if refusal := admitLFSDownload(request); refusal != nil {
				return refusal
			}
		}
		return s.count(covering)
	}
	reason := "it is outside the HTTP rules"
	for _, r := range selective {
		reason += "; " + r.String()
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
