package system

import (
	"errors"
	"os"
	"slices"
)

const (
	trustFolder = "/run/quoll"
	extraPath   = trustFolder + "/ca.crt"
	bundlePath  = trustFolder + "/ca-bundle.crt"
)

// imageBundles are where distributions keep their CAs.
var imageBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// Trust merges certificates with the image's, and returns the variables that lead clients to them.
func Trust(certificates []byte) ([]string, error) {
	if len(certificates) == 0 {
		return nil, nil
	}
	var bundle []byte
	for _, path := range imageBundles {
		if bundle, _ = os.ReadFile(path); len(bundle) > 0 {
			break
		}
	}
	env := []string{"NODE_EXTRA_CA_CERTS=" + extraPath}
	for _, name := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE"} {
		env = append(env, name+"="+bundlePath)
	}
	return env, errors.Join(
		os.MkdirAll(trustFolder, 0o755),
		os.WriteFile(extraPath, certificates, 0o644),
		os.WriteFile(bundlePath, slices.Concat(certificates, bundle), 0o644),
	)
}
