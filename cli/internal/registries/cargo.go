package registries

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/internal/tomlfile"
)

// Cargo has no command that prints its index. It names it in its network log, and before 1.96 also when a fetch fails.
// Only the index could say where the crates are. The default one has them at the host "static" beside it.
const cargoScript = `cd "$(mktemp -d)" && mkdir src && : >src/lib.rs
printf '[package]\nname = "a"\nversion = "0.0.0"\n[dependencies]\nlog = "*"\n' >Cargo.toml
CARGO_LOG=network=debug CARGO_NET_RETRY=0 cargo fetch 2>&1 | grep -oE 'https?://[^ ]*/config.json' |
  sed -n 's/^/packages /p; s,://index\.,://static.,p'`

const (
	// cargoDefaultSource is what Cargo's settings call its own registry.
	cargoDefaultSource = "crates-io"

	// cargoReplaceKey names the mirror that takes its place. Any other key is "source.NAME" or "registries.NAME".
	cargoReplaceKey = "replace-with"

	// cargoGitSuffix ends the key of an index that is a git repository.
	cargoGitSuffix = " (git)"
)

var cargoName = regexp.MustCompile(`^[\w-]+$`)

type cargoConfig struct {
	Source map[string]struct {
		Registry    string
		ReplaceWith string `toml:"replace-with"`
	}
	Registries map[string]cargoRegistry
}

type cargoRegistry struct{ Index, Token string }

// overriddenBy returns the registry with each field that a later setting has.
func (r cargoRegistry) overriddenBy(later cargoRegistry) cargoRegistry {
	return cargoRegistry{Index: cmp.Or(later.Index, r.Index), Token: cmp.Or(later.Token, r.Token)}
}

func cargoHome() string { return cmp.Or(os.Getenv("CARGO_HOME"), homePath(".cargo")) }

// readCargoConfig merges Cargo's files and then its variables, each overriding the last.
func (h Host) readCargoConfig() (cargoConfig, error) {
	var all cargoConfig
	registries := map[string]cargoRegistry{}
	for _, name := range []string{"config.toml", "config", "credentials.toml", "credentials"} {
		path := filepath.Join(cargoHome(), name)
		data, err := h.Read(path)
		if err != nil {
			return cargoConfig{}, err
		}
		all.Registries = nil
		if tomlfile.DecodeKnown(name, data, &all) != nil {
			return cargoConfig{}, malformed(path)
		}
		for name, r := range all.Registries {
			registries[name] = registries[name].overriddenBy(r)
		}
	}
	for _, variable := range os.Environ() {
		key, value, _ := strings.Cut(variable, "=")
		rest, isRegistry := strings.CutPrefix(key, "CARGO_REGISTRIES_")
		if upper, isIndex := strings.CutSuffix(rest, "_INDEX"); isRegistry && isIndex && value != "" {
			name := normalKey(upper)
			registries[name] = registries[name].overriddenBy(cargoRegistry{Index: value})
		}
	}
	for name, r := range registries {
		variable := "CARGO_REGISTRIES_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")) + "_TOKEN"
		registries[name] = r.overriddenBy(cargoRegistry{Token: os.Getenv(variable)})
	}
	all.Registries = registries
	return all, nil
}

func (h Host) readCargo() (Settings, error) {
	parsed, err := h.readCargoConfig()
	if err != nil {
		return Settings{}, err
	}
	var s Settings
	replacement := parsed.Source[cargoDefaultSource].ReplaceWith
	isReplaced := false
	add := func(table, name string, r cargoRegistry) error {
		index, isSparse := strings.CutPrefix(r.Index, "sparse+")
		if webURL(index) == nil || !cargoName.MatchString(name) || name == cargoDefaultSource {
			return nil
		}
		key := table + "." + name
		if !isSparse {
			key += cargoGitSuffix
		}
		isReplaced = isReplaced || name == replacement
		s.FileURLs = append(s.FileURLs, h.cargoFileURLs(webURL(index).Hostname())...)
		return s.addMirror("cargo", key, index, cargoLogin(r.Token))
	}
	for _, name := range slices.Sorted(maps.Keys(parsed.Source)) {
		if err := add("source", name, cargoRegistry{Index: parsed.Source[name].Registry}); err != nil {
			return Settings{}, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(parsed.Registries)) {
		if err := add("registries", name, parsed.Registries[name]); err != nil {
			return Settings{}, err
		}
	}
	if isReplaced {
		s.Mirrors = append(s.Mirrors, config.Mirror{Tool: "cargo", Key: cargoReplaceKey, Value: replacement})
	} else {
		s.Unset = []Kind{Packages}
	}
	return s, nil
}

// cargoLogin takes a token apart, since Cargo sends it as the whole header.
func cargoLogin(token string) login {
	scheme, rest, _ := strings.Cut(token, " ")
	if scheme == config.Bearer {
		return login{scheme: config.Bearer, token: rest}
	}
	if pair, err := base64.StdEncoding.DecodeString(rest); err == nil && scheme == config.Basic {
		user, password, _ := strings.Cut(string(pair), ":")
		return basicLogin(user, password)
	}
	return login{scheme: config.Raw, token: token}
}

// cachedCargoIndexes returns the config.json of each index that Cargo has fetched from, with its host.
func cachedCargoIndexes() map[string]string {
	pattern := filepath.Join(cargoHome(), "registry/index/*-*/config.json")
	paths, _ := filepath.Glob(pattern) // A malformed pattern matches nothing.
	hosts := map[string]string{}
	for _, path := range paths {
		name := filepath.Base(filepath.Dir(path))
		hosts[path] = name[:strings.LastIndex(name, "-")]
	}
	return hosts
}

// cargoFileURLs returns where an index keeps its crates, if Cargo has fetched from it once.
func (h Host) cargoFileURLs(host string) (urls []string) {
	cached := cachedCargoIndexes()
	for _, path := range slices.Sorted(maps.Keys(cached)) {
		if cached[path] != host {
			continue
		}
		var index struct{ DL string }
		if data, err := h.Read(path); err == nil && json.Unmarshal(data, &index) == nil {
			urls = append(urls, index.DL)
		}
	}
	return urls
}

// cargoDefaults looks for the default index in Cargo's cache. Any other index there came from some project.
func (h Host) cargoDefaults(Kind) ([]string, error) {
	for _, host := range cachedCargoIndexes() {
		if strings.ReplaceAll(strings.TrimPrefix(host, "index."), ".", "-") == cargoDefaultSource {
			return append([]string{"https://" + host}, h.cargoFileURLs(host)...), nil
		}
	}
	return nil, nil
}

func configureCargo(guest *GuestConfig, mirrors []guestMirror) {
	var file strings.Builder
	for _, m := range mirrors {
		table, isGit := strings.CutSuffix(m.Key, cargoGitSuffix)
		index := m.Value
		if !isGit {
			index = "sparse+" + index
		}
		switch {
		case m.Key == cargoReplaceKey:
			fmt.Fprintf(&file, "[source.%s]\nreplace-with = %q\n", cargoDefaultSource, m.Value)
		case strings.HasPrefix(table, "source."):
			fmt.Fprintf(&file, "[%s]\nregistry = %q\n", table, index)
		case m.placeholder == "":
			fmt.Fprintf(&file, "[%s]\nindex = %q\n", table, index)
		default:
			fmt.Fprintf(&file, "[%s]\nindex = %q\n", table, index)
			fmt.Fprintf(&file, "credential-provider = \"cargo:token\"\ntoken = %q\n", m.header())
		}
	}
	guest.Cargo = file.String()
}

// header returns the value of the Authorization header, with the placeholder.
func (m guestMirror) header() string {
	switch m.Auth {
	case config.Basic:
		return "Basic " + m.basicCredentials()
	case config.Bearer:
		return "Bearer " + m.placeholder
	default:
		return m.placeholder
	}
}
