package registries

import (
	"cmp"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/config"
)

const goScript = `export GOTOOLCHAIN=local
with_scheme() { sed -n '/\./ { /:\/\//! s,^,https://,; s/^/'"$1"' /p; }'; }
go env GOPROXY | tr ',|' '\n\n' | with_scheme packages
go env GOSUMDB | sed 's/.* //; s/+.*//' | with_scheme checksums
GOPROXY= GOENV=off go env GOPROXY | tr ',|' '\n\n' | with_scheme built-in`

// These are the keys of Go's mirrors.
const (
	goProxyKey = "GOPROXY"
	// goFallbackKey is for a proxy that follows a |, and so is tried after any failure and not only after a 404.
	goFallbackKey = "|GOPROXY"
	goSumsKey     = "GOSUMDB"
	goSumsURLKey  = "GOSUMDB URL"
	goNoSumsKey   = "GONOSUMDB"
)

var goProxyItem = regexp.MustCompile(`(\|?)\s*([^,|\s]+)`)

// withScheme makes a URL of a bare host, as Go does. A word such as "direct" stays as it is.
func withScheme(text string) string {
	if strings.Contains(text, ".") && !strings.Contains(text, "://") {
		return "https://" + text
	}
	return text
}

// checksumsURL returns the URL in the words of GOSUMDB: "off", NAME, NAME+KEY, or that and a URL.
func checksumsURL(words []string) string {
	if len(words) == 0 {
		return ""
	}
	if len(words) > 1 {
		return withScheme(words[1])
	}
	name, _, _ := strings.Cut(words[0], "+")
	return withScheme(name)
}

func (h Host) readGo() (Settings, error) {
	values, err := h.readINI("=", topLevel, cmp.Or(os.Getenv("GOENV"), configPath("go/env")))
	if err != nil {
		return Settings{}, err
	}
	setting := func(name string) string {
		return strings.TrimSpace(cmp.Or(os.Getenv(name), values[normalKey(name)]))
	}
	var s Settings
	if err := h.addGoProxies(&s, setting("GOPROXY")); err != nil {
		return Settings{}, err
	}
	if err := h.addGoChecksums(&s, strings.Fields(setting("GOSUMDB"))); err != nil {
		return Settings{}, err
	}
	// A mirror may serve private modules, of which the public checksum database must not be asked.
	if private := cmp.Or(setting("GONOSUMDB"), setting("GOPRIVATE")); private != "" && setting("GOPROXY") != "" {
		s.Mirrors = append(s.Mirrors, config.Mirror{Tool: "go", Key: goNoSumsKey, Value: private})
	}
	return s, nil
}

func (h Host) addGoProxies(s *Settings, list string) error {
	if list == "" {
		s.Unset = append(s.Unset, Packages)
	}
	for _, item := range goProxyItem.FindAllStringSubmatch(list, -1) {
		key, value := item[1]+goProxyKey, item[2]
		if value == "direct" || value == "off" {
			s.Mirrors = append(s.Mirrors, config.Mirror{Tool: "go", Key: key, Value: value})
		} else if err := h.addMirrorWithNetrc(s, "go", key, withScheme(value)); err != nil {
			return err
		}
	}
	return nil
}

func (h Host) addGoChecksums(s *Settings, words []string) error {
	if len(words) == 0 {
		s.Unset = append(s.Unset, Checksums)
		return nil
	}
	s.Mirrors = append(s.Mirrors, config.Mirror{Tool: "go", Key: goSumsKey, Value: words[0]})
	if len(words) == 1 {
		s.FileURLs = append(s.FileURLs, checksumsURL(words))
		return nil
	}
	return h.addMirrorWithNetrc(s, "go", goSumsURLKey, checksumsURL(words))
}

func (h Host) goDefaults(kind Kind) (urls []string, err error) {
	var proxies string
	switch kind {
	case Checksums:
		return []string{checksumsURL(h.ask("go", "env", "GOSUMDB"))}, nil
	case Packages:
		proxies = h.Projects.Output("go", "env", "GOPROXY")
	case BuiltIn:
		root := h.Projects.Output("go", "env", "GOROOT")
		if root == "" {
			return nil, nil
		}
		values, err := h.readINI("=", topLevel, filepath.Join(root, "go.env"))
		if err != nil {
			return nil, err
		}
		proxies = values["goproxy"]
	}
	for _, item := range goProxyItem.FindAllStringSubmatch(proxies, -1) {
		urls = append(urls, withScheme(item[2]))
	}
	return urls, nil
}

func configureGo(guest *GuestConfig, mirrors []guestMirror) {
	var proxies, checksums string
	for _, m := range mirrors {
		switch m.Key {
		case goProxyKey:
			proxies += "," + m.withLogin()
		case goFallbackKey:
			proxies += "|" + m.withLogin()
		case goSumsKey, goSumsURLKey:
			checksums += " " + m.withLogin()
		case goNoSumsKey:
			guest.Env = append(guest.Env, "GONOSUMDB="+m.Value)
		}
	}
	if proxies != "" {
		guest.Env = append(guest.Env, "GOPROXY="+proxies[1:])
	}
	if checksums != "" {
		guest.Env = append(guest.Env, "GOSUMDB="+checksums[1:])
	}
}

// GoStorageRule opens the bucket to which Go's built-in proxy sends large modules, which is named after that proxy.
// The store takes anybody's uploads, so it is never granted whole, and no other proxy gets such a rule.
func GoStorageRule(proxyOrigin string) config.Rule {
	host, _, _ := strings.Cut(proxyOrigin, ":")
	return config.Rule{
		Name:    "@go",
		Origin:  "storage.googleapis.com:443",
		Methods: []string{http.MethodGet, http.MethodHead},
		Paths:   []string{"/" + strings.ReplaceAll(host, ".", "-") + "-prod/**"},
	}
}

// DropUnusedStorage leaves out each GoStorageRule whose proxy is no longer among the grants.
func DropUnusedStorage(rules []config.Rule, grants []string) []config.Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(rule config.Rule) bool {
		isItsProxy := func(grant string) bool { return slices.Equal(GoStorageRule(grant).Paths, rule.Paths) }
		return rule.Name == "@go" && !slices.ContainsFunc(grants, isItsProxy)
	})
}
