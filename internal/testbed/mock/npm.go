package mock

import (
	"cmp"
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
	Optional map[string]string `json:"optionalDependencies,omitempty"`
	OS       []string          `json:"os,omitempty"`
	CPU      []string          `json:"cpu,omitempty"`
	Dist     struct {
		Tarball string `json:"tarball"`
	} `json:"dist"`
}

// NPM is a registry at that URL for the packages that `npm pack` has left in a folder.
func NPM(folder, url string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".tgz") {
			http.ServeFile(w, r, filepath.Join(folder, path.Base(r.URL.Path)))
			return
		}
		listing := struct {
			Name     string              `json:"name"`
			Tags     map[string]string   `json:"dist-tags"`
			Versions map[string]manifest `json:"versions"`
		}{r.URL.Path[1:], map[string]string{}, map[string]manifest{}}
		tarballs, _ := filepath.Glob(filepath.Join(folder, strings.NewReplacer("@", "", "/", "-").Replace(listing.Name)+"-[0-9]*.tgz"))
		for _, tarball := range tarballs {
			var m manifest
			text, err := exec.CommandContext(r.Context(), "tar", "--occurrence", "-xOf", tarball, "package/package.json").Output()
			if err = cmp.Or(err, json.Unmarshal(text, &m)); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			m.Dist.Tarball = url + filepath.Base(tarball)
			if listing.Versions[m.Version] = m; !strings.Contains(m.Version, "-") {
				listing.Tags["latest"] = m.Version
			}
		}
		if len(tarballs) == 0 {
			w.WriteHeader(http.StatusNotFound)
		}
		_ = json.NewEncoder(w).Encode(listing)
	}
}
