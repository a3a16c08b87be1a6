package boot

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"time"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/readfile"
)

// systemRoots returns the host's CAs. credd can open no file.
func systemRoots() (roots []byte) {
	for _, path := range append([]string{os.Getenv("SSL_CERT_FILE")}, agentwire.CABundles...) {
		data, err := readfile.FileOrPipe(path, readfile.MaxCertificates)
		if err != nil {
			continue
		}
		// The certificates alone, since the file may hold a private key too and the guest gets a copy.
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				roots = append(roots, pem.EncodeToMemory(block)...)
			}
		}
		break
	}
	return roots
}

// newCA makes a CA that can vouch only for the hosts of these origins. Its key is never stored.
// Clients find a CA by its name, so no two in one guest may have the same id.
func newCA(id string, origins []string) (certificate, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Quoll VM " + id},
		NotBefore: time.Now().AddDate(0, -1, 0), NotAfter: time.Now().AddDate(10, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	for _, origin := range origins {
		host, _, _ := net.SplitHostPort(origin)
		if ip := net.ParseIP(host); ip == nil {
			template.PermittedDNSDomains = append(template.PermittedDNSDomains, host)
		} else {
			if ip.To4() != nil {
				ip = ip.To4()
			}
			template.PermittedIPRanges = append(template.PermittedIPRanges, &net.IPNet{IP: ip, Mask: net.CIDRMask(8*len(ip), 8*len(ip))})
		}
	}
	// A kind of name with no constraint would be unconstrained.
	if template.PermittedDNSDomains == nil {
		template.PermittedDNSDomains = []string{"invalid"}
	}
	if template.PermittedIPRanges == nil {
		template.PermittedIPRanges = []*net.IPNet{{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(32, 32)}}
	}
	if certificate, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private); err != nil {
		return nil, nil, err
	}
	key, err = x509.MarshalPKCS8PrivateKey(private)
	return certificate, key, err
}
