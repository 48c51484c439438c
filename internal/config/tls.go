package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
)

// TLS holds the certificates of each side of a node. Verification cannot be switched off.
type TLS struct {
	Listen *ServerTLS `yaml:"listen"`
	HTTP   *ServerTLS `yaml:"http"`
	Redis  *ClientTLS `yaml:"redis"`
	Etcd   *ClientTLS `yaml:"etcd"`
}

// ServerTLS is the identity of a listener, as PEM files.
type ServerTLS struct {
	Cert string `yaml:"cert" reload:"live"`
	Key  string `yaml:"key"  reload:"live"`
	// ClientCA, if set, makes clients show a certificate that it signed.
	ClientCA string `yaml:"client_ca" reload:"live"`
}

// Load reads the files.
func (t *ServerTLS) Load() (*tls.Config, error) {
	pair, err := loadPair(t.Cert, t.Key)
	if err != nil {
		return nil, err
	}
	cfg := &tls.Config{Certificates: []tls.Certificate{pair}}
	if t.ClientCA != "" {
		cfg.ClientAuth = tls.RequireAndVerifyClientCert
		cfg.ClientCAs, err = LoadCAs(t.ClientCA)
	}
	return cfg, err
}

func (t *ServerTLS) check(p *problems) {
	if _, err := t.Load(); err != nil {
		p.add("", "%v", err)
	}
}

// ClientTLS says whom a node trusts when it connects, and what it shows.
type ClientTLS struct {
	// CA replaces the system's roots.
	CA   string `yaml:"ca"`
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
	// ServerName is the name that certificates must bear, if it is not the host dialled.
	ServerName string `yaml:"server_name"`
}

// Load reads the files. A nil ClientTLS gives nil, which stands for the system's roots.
func (t *ClientTLS) Load() (cfg *tls.Config, err error) {
	if t == nil {
		return nil, nil
	}
	cfg = &tls.Config{ServerName: t.ServerName}
	if t.Cert != "" || t.Key != "" {
		pair, err := loadPair(t.Cert, t.Key)
		if err != nil {
			return nil, err
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	if t.CA != "" {
		cfg.RootCAs, err = LoadCAs(t.CA)
	}
	return cfg, err
}

func (t *ClientTLS) check(p *problems) {
	if _, err := t.Load(); err != nil {
		p.add("", "%v", err)
	}
}

func loadPair(cert, key string) (tls.Certificate, error) {
	if cert == "" || key == "" {
		return tls.Certificate{}, errors.New("needs both cert and key")
	}
	if strings.Contains(cert+key, "-----BEGIN") {
		return tls.Certificate{}, errors.New("cert and key must be the paths of PEM files, not their contents")
	}
	pair, err := tls.LoadX509KeyPair(cert, key)
	if err != nil {
		return pair, fmt.Errorf("cannot use certificate %s with key %s: %w", cert, key, err)
	}
	return pair, nil
}

// LoadCAs reads a file of PEM certificates to trust.
func LoadCAs(path string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the CA: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("CA file %s holds no PEM certificate", path)
	}
	return pool, nil
}
