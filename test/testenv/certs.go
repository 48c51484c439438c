package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Certs is a new authority and one certificate signed by it, which is good for
// servers at 127.0.0.1 and localhost, and for clients. The files are PEM.
type Certs struct {
	CAFile, CertFile, KeyFile string

	roots *x509.CertPool
	pair  tls.Certificate
}

// NewCerts makes certificates. Those from two calls do not trust each other.
func NewCerts(t T) *Certs {
	t.Helper()
	ca, caKey := issue(t, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Heatsink test authority"},
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}, nil, nil)
	leaf, key := issue(t, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}, ca, caKey)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)

	dir := t.TempDir()
	write := func(name, kind string, der []byte) string {
		path := filepath.Join(dir, name)
		must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	c := &Certs{
		CAFile:   write("ca.pem", "CERTIFICATE", ca.Raw),
		CertFile: write("cert.pem", "CERTIFICATE", leaf.Raw),
		KeyFile:  write("key.pem", "PRIVATE KEY", keyDER),
		roots:    x509.NewCertPool(),
		pair:     tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key},
	}
	c.roots.AddCert(ca)
	return c
}

// issue makes a key and its certificate, which signs itself if parent is nil.
func issue(t T, template, parent *x509.Certificate, parentKey *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	if parent == nil {
		parent, parentKey = template, key
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, parentKey)
	must(t, err)
	cert, err := x509.ParseCertificate(der)
	must(t, err)
	return cert, key
}

// ClientConfig verifies a server against the authority, and offers the certificate.
func (c *Certs) ClientConfig() *tls.Config {
	return &tls.Config{RootCAs: c.roots, ServerName: "localhost", Certificates: []tls.Certificate{c.pair}}
}

// ServerConfig serves the certificate.
func (c *Certs) ServerConfig() *tls.Config {
	return &tls.Config{ClientCAs: c.roots, Certificates: []tls.Certificate{c.pair}}
}
