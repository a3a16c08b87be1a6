package preset

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/ini.v1"

	"quoll/policies/tomlfile"
)

// managers return the URLs from which each package manager would fetch, if it ran outside any project.
// Where its settings name none, the tool itself knows its default.
var managers = map[string]func(Machine) ([]string, error){
	"npm": Machine.npm, "pip": Machine.pip, "go": Machine.goProxy, "cargo": Machine.cargo, "apt": Machine.apt,
}

func (m Machine) system(path string) string { return filepath.Join(cmp.Or(m.Root, "/"), path) }

func (m Machine) ask(tool string, args ...string) []string {
	return strings.Fields(m.Projects.Ask(tool, args...))
}

func home(path string) string { return filepath.Join(cmp.Or(os.Getenv("HOME"), "/"), path) }

func userConfig(path string) string {
	folder, _ := os.UserConfigDir()
	return filepath.Join(cmp.Or(folder, "/"), path)
}

// settings reads INI files in order, each overriding the last. It takes the given sections, in their order.
func (m Machine) settings(delimiters string, sections []string, paths ...string) (map[string]string, error) {
	values := map[string]string{}
	for _, path := range paths {
		data, err := m.Read(path)
		if err != nil {
			return nil, err
		}
		file, err := ini.LoadSources(ini.LoadOptions{
			KeyValueDelimiters: delimiters, AllowPythonMultilineValues: len(sections) > 1, SkipUnrecognizableLines: true, SpaceBeforeInlineComment: true,
		}, data)
		if err != nil {
			return nil, fmt.Errorf("%s is malformed", path) // The parser would quote a line, and with it a token.
		}
		for _, section := range sections {
			for key, value := range file.Section(section).KeysHash() {
				values[strings.ReplaceAll(strings.ToLower(key), "_", "-")] = value
			}
		}
	}
	return values, nil
}

var topLevel = []string{ini.DefaultSection}

func (m Machine) npm() (urls []string, _ error) {
	variable := func(key string) string {
		if os.Getenv("npm_execpath") != "" {
			return os.Getenv(strings.ToUpper("npm_config_" + key)) // npm started us, and has set the other from a project's file.
		}
		return cmp.Or(os.Getenv("npm_config_"+key), os.Getenv(strings.ToUpper("npm_config_"+key)))
	}
	values, err := m.settings("=", topLevel,
		m.system("etc/npmrc"), m.system("usr/local/etc/npmrc"), variable("globalconfig"), cmp.Or(variable("userconfig"), home(".npmrc")))
	if err != nil {
		return nil, err
	}
	if urls = strings.Fields(cmp.Or(variable("registry"), os.ExpandEnv(values["registry"]))); len(urls) == 0 {
		urls = m.ask("npm", "config", "get", "registry")
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if strings.HasPrefix(key, "@") && strings.HasSuffix(key, ":registry") {
			urls = append(urls, os.ExpandEnv(values[key]))
		}
	}
	return urls, nil
}

func (m Machine) pip() ([]string, error) {
	values, err := m.settings("=:", []string{"global", "install"},
		m.system("etc/xdg/pip/pip.conf"), m.system("etc/pip.conf"), home(".pip/pip.conf"), userConfig("pip/pip.conf"), os.Getenv("PIP_CONFIG_FILE"))
	if err != nil {
		return nil, err
	}
	// The default index keeps its files on a second host.
	builtIn := m.ask("python3", "-I", "-c", "from pip._internal.models.index import PyPI as i; print(i.simple_url, 'https://' + i.file_storage_domain)")
	urls := strings.Fields(cmp.Or(os.Getenv("PIP_INDEX_URL"), values["index-url"]))
	isDefault := len(urls) == 0
	urls = append(urls, strings.Fields(cmp.Or(os.Getenv("PIP_EXTRA_INDEX_URL"), values["extra-index-url"]))...)
	if isDefault || len(builtIn) > 0 && slices.Contains(hostsOf(urls), hostsOf(builtIn)[0]) {
		urls = append(urls, builtIn...)
	}
	return urls, nil
}

func hostsOf(urls []string) []string {
	hosts := make([]string, len(urls))
	for i, text := range urls {
		if u, err := url.Parse(text); err == nil {
			hosts[i] = u.Hostname()
		}
	}
	return hosts
}

func (m Machine) goProxy() (urls []string, _ error) {
	values, err := m.settings("=", topLevel, cmp.Or(os.Getenv("GOENV"), userConfig("go/env")))
	if err != nil {
		return nil, err
	}
	setting := func(name string) string {
		if value := cmp.Or(os.Getenv(name), values[strings.ToLower(name)]); value != "" {
			return value
		}
		return strings.Join(m.ask("go", "env", name), " ")
	}
	urls = strings.FieldsFunc(setting("GOPROXY"), func(r rune) bool { return r == ',' || r == '|' || r == ' ' })
	// The checksum database is NAME, NAME+KEY, or that and a URL.
	if database := strings.Fields(setting("GOSUMDB")); len(database) > 1 {
		urls = append(urls, database[1])
	} else if len(database) == 1 {
		name, _, _ := strings.Cut(database[0], "+")
		urls = append(urls, name)
	}
	for i, text := range urls {
		if strings.Contains(text, ".") && !strings.Contains(text, "://") {
			urls[i] = "https://" + text
		}
	}
	return urls, nil
}

// defaultSource is what Cargo's settings call its own registry.
const defaultSource = "crates-io"

func (m Machine) cargo() (urls []string, _ error) {
	folder := cmp.Or(os.Getenv("CARGO_HOME"), home(".cargo"))
	var config struct {
		Source map[string]struct {
			Registry    string
			ReplaceWith string `toml:"replace-with"`
		}
		Registries map[string]struct{ Index string }
	}
	for _, name := range []string{"config.toml", "config"} {
		if data, err := m.Read(filepath.Join(folder, name)); err != nil {
			return nil, err
		} else if tomlfile.DecodeKnown(name, data, &config) != nil {
			return nil, fmt.Errorf("%s is malformed", filepath.Join(folder, name))
		}
	}
	for _, source := range config.Source {
		urls = append(urls, source.Registry)
	}
	for _, registry := range config.Registries {
		urls = append(urls, registry.Index)
	}
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "CARGO_REGISTRIES_") && strings.HasSuffix(name, "_INDEX") {
			urls = append(urls, value)
		}
	}
	for i := range urls {
		urls[i] = strings.TrimPrefix(urls[i], "sparse+")
	}
	slices.Sort(urls)
	return append(urls, m.cargoCache(folder, hostsOf(urls), config.Source[defaultSource].ReplaceWith == "")...), nil
}

// cargoCache finds where those indexes keep their files, and the default index too if it is wanted.
// Cargo has no command that prints either. Any other index in the cache came from some project.
func (m Machine) cargoCache(folder string, indexes []string, wantDefault bool) (urls []string) {
	cached, _ := filepath.Glob(filepath.Join(folder, "registry/index/*-*/config.json"))
	for _, path := range cached {
		name := filepath.Base(filepath.Dir(path))
		host := name[:strings.LastIndex(name, "-")]
		if wantDefault && strings.ReplaceAll(strings.TrimPrefix(host, "index."), ".", "-") == defaultSource {
			urls = append(urls, "https://"+host)
		} else if !slices.Contains(indexes, host) {
			continue
		}
		var index struct{ DL string }
		if data, err := m.Read(path); err == nil && json.Unmarshal(data, &index) == nil {
			urls = append(urls, index.DL)
		}
	}
	return urls
}

var (
	aptLine     = regexp.MustCompile(`(?m)^[ \t]*deb(?:-src)?[ \t]+(?:\[[^\]\n]*\][ \t]*)?(\S+)`)
	aptURIs     = regexp.MustCompile(`(?mi)^URIs:(.*(?:\n[ \t].*)*)`)
	aptDisabled = regexp.MustCompile(`(?mi)^Enabled:\s*no\b`)
	aptComment  = regexp.MustCompile(`(?m)^#.*\n?`)
	emptyLine   = regexp.MustCompile(`\n\s*\n`)
	mirrorLine  = regexp.MustCompile(`(?m)^https?://\S+`)
)

func (m Machine) apt() (urls []string, _ error) {
	paths, _ := filepath.Glob(m.system("etc/apt/sources.list.d/*"))
	for _, path := range append([]string{m.system("etc/apt/sources.list")}, paths...) {
		if kind := filepath.Ext(path); kind != ".list" && kind != ".sources" {
			continue
		}
		data, err := m.Read(path)
		if err != nil {
			return nil, err
		}
		for _, stanza := range emptyLine.Split(aptComment.ReplaceAllString(string(data), ""), -1) {
			for _, found := range slices.Concat(aptLine.FindAllStringSubmatch(stanza, -1), aptURIs.FindAllStringSubmatch(stanza, -1)) {
				if !aptDisabled.MatchString(stanza) {
					urls = append(urls, strings.Fields(found[1])...)
				}
			}
		}
	}
	for _, text := range urls {
		if list, ok := strings.CutPrefix(text, "mirror+file:"); ok {
			data, err := m.Read(m.system(list))
			if err != nil {
				return nil, err
			}
			urls = append(urls, mirrorLine.FindAllString(string(data), -1)...)
		}
	}
	return urls, nil
}
