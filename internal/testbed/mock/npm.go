package mock

import (
	"context"
	"encoding/json"
	"net/http"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

// manifest is what npm needs of a package.json before it fetches the package.
type manifest struct {
	Name     string            `json:"name"`
	Version  string            `json:"version"`
	Bin      map[string]string `json:"bin,omitempty"`
	Scripts  map[string]string `json:"scripts,omitempty"`
	Required map[string]string `json:"dependencies,omitempty"`
	Optional map[string]string `json:"optionalDependencies,omitempty"`
	OS       []string          `json:"os,omitempty"`
	CPU      []string          `json:"cpu,omitempty"`
	Dist     struct {
		Tarball string `json:"tarball"`
	} `json:"dist"`
}

// listing is a registry's answer about one package.
type listing struct {
	Name     string              `json:"name"`
	Tags     map[string]string   `json:"dist-tags"`
	Versions map[string]manifest `json:"versions"`
}

// NPM returns a registry, to be served at url, for the packages that `npm pack` has left in a directory.
func NPM(dir, url string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".tgz") {
			http.ServeFile(w, r, filepath.Join(dir, path.Base(r.URL.Path)))
			return
		}
		answer := listing{Name: r.URL.Path[1:], Tags: map[string]string{}, Versions: map[string]manifest{}}
		stem := strings.NewReplacer("@", "", "/", "-").Replace(answer.Name)
		tarballs, _ := filepath.Glob(filepath.Join(dir, stem+"-[0-9]*.tgz")) // A name that is no pattern has none.
		for _, tarball := range tarballs {
			m, err := readManifest(r.Context(), tarball)
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			m.Dist.Tarball = url + filepath.Base(tarball)
			answer.Versions[m.Version] = m
			if !strings.Contains(m.Version, "-") {
				answer.Tags["latest"] = m.Version
			}
		}
		if len(tarballs) == 0 {
			w.WriteHeader(http.StatusNotFound)
		}
		_ = json.NewEncoder(w).Encode(answer) // The client may have gone.
	}
}

func readManifest(ctx context.Context, tarball string) (manifest, error) {
	text, err := exec.CommandContext(ctx, "tar", "--occurrence", "-xOf", tarball, "package/package.json").Output()
	if err != nil {
		return manifest{}, err
	}
	var m manifest
	err = json.Unmarshal(text, &m)
	return m, err
}
