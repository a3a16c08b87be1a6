package registries

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/config"
)

const npmScript = `url=$(npm_config_update_notifier=false npm config get registry) && echo "packages $url"`

var (
	npmScopeKey = regexp.MustCompile(`^@[\w.~-]+:registry$`)
	npmVariable = regexp.MustCompile(`\$\{(\w+)\??\}`)
)

// npmEnv returns the variable for one of npm's settings, in either case.
func npmEnv(key string) string {
	upper := os.Getenv(strings.ToUpper("npm_config_" + key))
	if os.Getenv("npm_execpath") != "" {
		return upper // npm started us, and has set the lower-case one from a project's file.
	}
	return cmp.Or(os.Getenv("npm_config_"+key), upper)
}

func (h Host) readNPM() (Settings, error) {
	values, err := h.readINI("=", topLevel,
		h.systemPath("etc/npmrc"), h.systemPath("usr/local/etc/npmrc"),
		npmEnv("globalconfig"), cmp.Or(npmEnv("userconfig"), homePath(".npmrc")))
	if err != nil {
		return Settings{}, err
	}
	for key, value := range values {
		values[key] = npmVariable.ReplaceAllStringFunc(value, func(reference string) string {
			return os.Getenv(strings.Trim(reference, "${}?"))
		})
	}
	values["registry"] = strings.TrimSpace(cmp.Or(npmEnv("registry"), values["registry"]))

	var s Settings
	if values["registry"] == "" {
		s.Unset = []Kind{Packages}
	}
	keys := []string{"registry"}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if npmScopeKey.MatchString(key) {
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		if err := s.addMirror("npm", key, values[key], npmLogin(values, values[key])); err != nil {
			return Settings{}, err
		}
	}
	return s, nil
}

// npmLogin finds the login as npm does: that of the registry's path, or else of the nearest path above it.
func npmLogin(values map[string]string, registry string) login {
	u := webURL(registry)
	if u == nil {
		return login{}
	}
	for directory := path.Clean("/" + u.Path); ; directory = path.Dir(directory) {
		place := "//" + u.Host + strings.TrimSuffix(directory, "/")
		setting := func(name string) string {
			return cmp.Or(values[normalKey(place+"/:"+name)], values[normalKey(place+":"+name)])
		}
		if token := setting("_authToken"); token != "" {
			return login{scheme: config.Bearer, token: token}
		}
		if pair, err := base64.StdEncoding.DecodeString(setting("_auth")); err == nil && len(pair) > 0 {
			user, password, _ := strings.Cut(string(pair), ":")
			return basicLogin(user, password)
		}
		if password, err := base64.StdEncoding.DecodeString(setting("_password")); err == nil && len(password) > 0 {
			return basicLogin(setting("username"), string(password))
		}
		if directory == "/" {
			return login{}
		}
	}
}

func (h Host) npmDefaults(Kind) ([]string, error) {
	return h.ask("npm", "config", "get", "registry"), nil
}

func configureNPM(guest *GuestConfig, mirrors []guestMirror) {
	var file strings.Builder
	for _, m := range mirrors {
		fmt.Fprintf(&file, "%s=%q\n", m.Key, m.Value)
		if m.placeholder == "" {
			continue
		}
		_, place, _ := strings.Cut(strings.TrimSuffix(m.Value, "/")+"/", ":")
		if m.Auth == config.Bearer {
			fmt.Fprintf(&file, "%q=%s\n", place+":_authToken", m.placeholder)
		} else {
			fmt.Fprintf(&file, "%q=%q\n", place+":_auth", m.basicCredentials())
		}
		if m.Key == "registry" {
			file.WriteString("audit=false\n") // An audit is a POST, which the token is not sent with.
		}
	}
	guest.NPMRC = file.String()
}
