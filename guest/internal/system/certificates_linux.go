package system

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/pavlo-v-chernykh/keystore-go/v4"

	"quoll/internal/ipc/agentwire"
)

// The files that InstallCAs writes in RunDir: the VM's own CAs, all CAs, and all CAs for Java.
const (
	ExtraCAsName = "ca.crt"
	BundleName   = "ca-bundle.crt"
	KeystoreName = "ca-bundle.jks"
)

const (
	extraPath  = RunDir + "/" + ExtraCAsName
	bundlePath = RunDir + "/" + BundleName
	javaPath   = RunDir + "/" + KeystoreName

	// sourcePath is where update-ca-certificates looks when it makes the image's bundle anew.
	sourcePath = "/usr/local/share/ca-certificates/quoll.crt"

	// These lines stand around what each boot puts in the image's bundle.
	startMark = "# Added by Quoll at each boot.\n"
	endMark   = "# End of what Quoll added.\n"
)

// bundleVariables each lead some common client to a file of all the CAs.
var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE",
	"CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "NIX_SSL_CERT_FILE",
}

// InstallCAs merges certificates with the image's, or with hostRoots if it has none, and returns the
// variables that lead clients to them.
func InstallCAs(certificates, hostRoots []byte) ([]string, error) {
	if len(certificates) == 0 {
		return nil, nil
	}
	path, own := imageBundle()
	added := certificates
	if len(own) == 0 {
		added = slices.Concat(certificates, hostRoots, []byte("\n"))
	}
	// These are for clients that read no variable, and for sudo, which drops them.
	replaceFile(path, startMark+string(added)+endMark+string(own))
	replaceFile(sourcePath, string(certificates))

	bundle := slices.Concat(added, own)
	if err := writeFile(extraPath, certificates); err != nil {
		return nil, err
	}
	if err := writeFile(bundlePath, bundle); err != nil {
		return nil, err
	}
	if err := writeJavaKeystore(bundle); err != nil {
		log.Print("Java will not trust this VM's CA: ", err)
	}
	return TrustEnv(RunDir), nil
}

// TrustEnv returns the variables that lead clients to the files of InstallCAs, for a program that sees those in dir.
func TrustEnv(dir string) []string {
	extra := filepath.Join(dir, ExtraCAsName)
	env := []string{"NODE_EXTRA_CA_CERTS=" + extra, "DENO_CERT=" + extra}
	for _, name := range bundleVariables {
		env = append(env, name+"="+filepath.Join(dir, BundleName))
	}
	if _, err := os.Stat(javaPath); err == nil {
		env = append(env, "JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore="+filepath.Join(dir, KeystoreName))
	}
	return env
}

// OriginalFiles returns the files that InstallCAs and ConfigureCargo change on the disk, each as it would be without
// that, or nil if it would not exist.
func OriginalFiles() map[string][]byte {
	path, own := imageBundle()
	files := map[string][]byte{path: own, sourcePath: nil}
	if wroteCargoConfig() {
		files[cargoConfigPath] = nil
	}
	return files
}

// imageBundle returns where the image's CAs are or would be, and those that no boot put there.
func imageBundle() (path string, own []byte) {
	for _, candidate := range agentwire.CABundles {
		path, err := filepath.EvalSymlinks(candidate)
		if err != nil {
			continue
		}
		if bundle, err := os.ReadFile(path); err == nil && len(bundle) > 0 {
			before, added, _ := bytes.Cut(bundle, []byte(startMark))
			_, after, _ := bytes.Cut(added, []byte(endMark))
			return path, slices.Concat(before, after)
		}
	}
	return agentwire.CABundles[0], nil
}

func writeJavaKeystore(bundle []byte) error {
	store := keystore.New()
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		alias := fmt.Sprint(len(rest)) // Any name serves that no other entry has.
		certificate := keystore.Certificate{Type: "X.509", Content: block.Bytes}
		entry := keystore.TrustedCertificateEntry{Certificate: certificate}
		if err := store.SetTrustedCertificateEntry(alias, entry); err != nil {
			return err
		}
	}
	var file bytes.Buffer
	if err := store.Store(&file, []byte("changeit")); err != nil { // Java expects this password.
		return err
	}
	return os.WriteFile(javaPath, file.Bytes(), 0o644)
}
