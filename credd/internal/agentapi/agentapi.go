// Package agentapi holds a guest to what an agent needs of its model's API: a few paths, the VM's own
// credential, and no request that would have the provider contact another host. The guest writes those requests.
package agentapi

import (
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"quoll/credd/internal/rules"
	"quoll/internal/policy/httppath"
	"quoll/schemas/settings"
)

// An API checks the requests to one origin. It never changes.
type API struct {
	config   settings.API
	provider *provider // nil if the kind is settings.OtherAPI
	// paths are those that the user has added.
	paths []httppath.Pattern
}

// New refuses a kind or a path that it does not understand.
func New(config settings.API) (*API, error) {
	a := &API{config: config, provider: providers[config.Kind]}
	if a.provider == nil && config.Kind != settings.OtherAPI {
		return nil, fmt.Errorf("%q is not a kind of API", config.Kind)
	}
	for _, text := range config.Paths {
		pattern, err := httppath.Parse(text)
		if err != nil {
			return nil, err
		}
		a.paths = append(a.paths, pattern)
	}
	return a, nil
}

// AllowsProviderTools reports whether bodies pass unread.
func (a *API) AllowsProviderTools() bool { return a.config.ProviderTools }

func refuse(reason string) *rules.Refusal { return &rules.Refusal{Reason: reason} }

// quote bounds the guest's own words in a reason.
func quote(text string) string { return fmt.Sprintf("%.80q", text) }

// Admit returns nil if the request may be sent. It changes the request into exactly the one that it has checked.
// Reading the body may then still fail with a *rules.Refusal, before its end. The secrets are those bound to the
// origin.
func (a *API) Admit(r *http.Request, secrets []settings.Secret) *rules.Refusal {
	if len(r.Trailer) > 0 {
		return refuse("an agent's API takes no trailers")
	}
	if a.provider == nil {
		return a.admitCredential(r, secrets, credentialRequired)
	}
	target, refusal := a.findEndpoint(r, secrets)
	if refusal != nil {
		return refusal
	}
	if refusal := a.admitCredential(r, secrets, target.credential); refusal != nil {
		return refusal
	}
	return a.admitBody(r, target)
}

// findEndpoint normalises the request's path, and returns what may be sent there.
func (a *API) findEndpoint(r *http.Request, secrets []settings.Secret) (endpoint, *rules.Refusal) {
	path, err := httppath.Normalise(r.URL.EscapedPath())
	if err != nil {
		return endpoint{}, refuse("its path cannot be judged, since " + err.Error())
	}
	r.URL.RawPath = path
	r.URL.Path, _ = url.PathUnescape(path) // Normalise has checked the escapes.

	//guard:agent-websockets
	if r.Header.Get("Upgrade") != "" {
		// Messages would pass unread. At this status, Codex sends the same request over HTTP.
		const reason = "an agent's API takes no WebSocket; use HTTP"
		return endpoint{}, &rules.Refusal{Reason: reason, Status: http.StatusUpgradeRequired}
	}
	rest, underBase := strings.CutPrefix(path, a.config.Base)
	known := slices.IndexFunc(a.provider.endpoints, func(e endpoint) bool {
		//guard:agent-paths $ || true
		return underBase && e.covers(r.Method, rest)
	})
	if known >= 0 {
		target := a.provider.endpoints[known]
		if target.needsProviderTools && !a.config.ProviderTools {
			return endpoint{}, refuseProviderTool("this path")
		}
		if !target.needsOwnLogin || a.config.OwnLogin {
			return target, a.admitQuery(r, secrets)
		}
	}
	if slices.ContainsFunc(a.paths, func(p httppath.Pattern) bool { return p.Matches(path, r.URL.RawQuery) }) {
		return endpoint{body: anyBody}, nil
	}
	return endpoint{}, refuse("the agent does not need this of its API; " +
		"to allow it, add the path to api_paths in your agents.toml")
}

// admitQuery allows only the listed parameters, since a parameter can hold a key, or override the method or the body's
// type.
func (a *API) admitQuery(r *http.Request, secrets []settings.Secret) *rules.Refusal {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return refuse("its query is malformed")
	}
	for name, values := range query {
		if !slices.Contains(a.provider.parameters, name) && !isOurParameter(name, values, secrets) {
			return refuse("the agent does not need the query parameter " + quote(name))
		}
	}
	return nil
}

func (a *API) admitBody(r *http.Request, target endpoint) *rules.Refusal {
	switch {
	case target.body == anyBody || a.config.ProviderTools || r.ContentLength == 0:
		return nil
	case target.body == noBody:
		return refuse("this request takes no body")
	case len(r.Header.Values("Content-Encoding")) > 0:
		return refuse("a compressed body cannot be checked; send it as it is")
	case !isJSON(r.Header.Values("Content-Type")):
		return refuse("its Content-Type must be application/json, in UTF-8")
	}
	r.Header.Set("Content-Type", "application/json")
	//guard:agent-bodies
	r.Body = newCheckedBody(r.Body, a.provider)
	return nil
}

func isJSON(contentTypes []string) bool {
	if len(contentTypes) != 1 {
		return false
	}
	mediaType, parameters, err := mime.ParseMediaType(contentTypes[0])
	charset, named := parameters["charset"]
	return err == nil && mediaType == "application/json" && (!named || strings.EqualFold(charset, "utf-8"))
}

// refuseProviderTool refuses what would have the provider contact another host, and names it.
func refuseProviderTool(what string) *rules.Refusal {
	return refuse(what + " could have the provider contact another host, which needs --allow public")
}
