package agentpreset

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"quoll/cli/internal/chatgpt"
	"quoll/cli/internal/config"
	"quoll/internal/policy/httppath"
	"quoll/policies"
	"quoll/schemas/settings"
)

// ProviderToolsVariable is set for a preset's script if the provider may search and fetch for the agent.
const ProviderToolsVariable = "QUOLL_PROVIDER_TOOLS"

// providerKinds has the kind of API at each provider's own origin.
var providerKinds = map[string]string{
	"api.anthropic.com:443":                 settings.AnthropicAPI,
	"api.openai.com:443":                    settings.OpenAIAPI,
	"generativelanguage.googleapis.com:443": settings.GoogleAPI,
}

// usualBases are where an API lies when no base URL says otherwise.
var usualBases = map[string]string{settings.OpenAIAPI: "/v1"}

// APIs returns an API for each origin that gets one of the agent's credentials, and for each that its preset
// names, since a grant may open that. If the preset names none, each provider that gets a key has one.
func (p Preset) APIs(s config.Spec, ownLogin bool) []config.API {
	apis := []config.API{}
	for _, secret := range slices.Concat(s.Secrets, p.Secrets) {
		isProvider := providerKinds[secret.Origin] != ""
		belongsToAgent := p.Owns(secret) || len(p.Secrets) == 0 && isProvider
		isListed := slices.ContainsFunc(apis, func(api config.API) bool { return api.Origin == secret.Origin })
		if !belongsToAgent || isListed {
			continue
		}
		if secret.Name == chatgpt.SecretName {
			// Without the login, its host is one that --token-in-guest leaves open.
			if s.HasSecret(secret.Name) {
				apis = append(apis, config.API{
					Origin: secret.Origin, Kind: settings.ChatGPTAPI, Base: chatgpt.APIBase,
					Paths: p.APIPaths, Headers: p.APIHeaders,
				})
			}
			continue
		}
		kind := cmp.Or(p.API, providerKinds[secret.Origin], settings.OtherAPI)
		api := config.API{
			Origin:   secret.Origin,
			Kind:     kind,
			Base:     usualBases[kind],
			Paths:    p.APIPaths,
			Headers:  p.APIHeaders,
			OwnLogin: ownLogin,
		}
		base, err := ParseBaseURL(p.GuestBaseURL(s))
		if err == nil && base.Origin == api.Origin && !isProvider {
			api.Base = base.Path
		}
		apis = append(apis, api)
	}
	return apis
}

// GuestBaseURL returns what a VM has in the variable that the agent takes its base URL from.
func (p Preset) GuestBaseURL(s config.Spec) string {
	for _, variable := range slices.Backward(s.Env) {
		if value, found := strings.CutPrefix(variable, p.BaseURLVariable+"="); found {
			return value
		}
	}
	return ""
}

// Presumed returns as much of a VM's preset as can be known without the user's own file.
func Presumed(name string) (Preset, error) {
	builtIn, _, err := parse("agents.toml", policies.Agents)
	if err != nil {
		return Preset{}, err
	}
	if _, isBuiltIn := builtIn.Agents[name]; isBuiltIn {
		return Find(name, "", nil)
	}
	return Preset{Name: name}, nil
}

// checkAPI also normalises each item. It makes an empty list nil, as it is in a stored record.
func (p *Preset) checkAPI() error {
	if p.API != "" {
		parseKind := config.OneOf(settings.AnthropicAPI, settings.OpenAIAPI, settings.GoogleAPI, settings.OtherAPI)
		kind, err := parseKind(p.API)
		if err != nil {
			return fmt.Errorf("api: %w", err)
		}
		p.API = kind
	}
	if p.BaseURLVariable != "" && config.CheckSecretName(p.BaseURLVariable) != nil {
		return fmt.Errorf("base_url_env is the name of a variable, such as MY_BASE_URL, and not %q", p.BaseURLVariable)
	}
	var paths, headers []string
	for _, text := range p.APIPaths {
		pattern, err := httppath.Parse(text)
		if err != nil {
			return fmt.Errorf("api_paths: %w", err)
		}
		paths = append(paths, pattern.String())
	}
	for _, text := range p.APIHeaders {
		header := http.CanonicalHeaderKey(strings.TrimSpace(text))
		if !httpguts.ValidHeaderFieldName(header) {
			return errors.New("api_headers lists the names of headers, such as OpenAI-Project, with no values")
		}
		headers = append(headers, header)
	}
	p.APIPaths, p.APIHeaders = paths, headers
	return nil
}
