package server

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// Sandbox returns the paths that are hidden from, or read-only to, the programs that cfg's backends start.
func Sandbox(cfg *config.Config) backends.Sandbox {
	private, certificates := ConfigFiles(cfg)
	installed, searched := Code(cfg)
	self, _ := os.Executable() // An empty path protects nothing.
	return backends.Sandbox{
		Homes:   filepath.Join(string(cfg.DataDir), confine.HomesFolder),
		Hide:    private,
		Protect: slices.Concat(certificates, installed, searched, []string{self}),
	}
}

// Code returns the files and folders of the code that cfg's backends run with their secrets, and the folders that they
// search for it. Whoever can change those can have the secrets.
func Code(cfg *config.Config) (installed, searched []string) {
	for _, b := range cfg.Backends {
		if driver, ok := b.Driver.(interface{ Code() ([]string, []string) }); ok {
			paths, folders := driver.Code()
			installed, searched = append(installed, paths...), append(searched, folders...)
		}
	}
	return installed, searched
}

// ConfigFiles lists the issuer's files: the config, the tool map, the local identities, and every path that a setting
// names. Certificates are returned separately, since tools need to read them too.
func ConfigFiles(cfg *config.Config) (private, certificates []string) {
	if cfg == nil {
		return nil, nil
	}
	private = []string{cfg.Path, toolMapPath(cfg), filepath.Join(filepath.Dir(cfg.Path), "identities")}
	var collect func(reflect.Value, *[]string)
	collect = func(v reflect.Value, paths *[]string) {
		switch v.Kind() {
		case reflect.String:
			if v.Type() == reflect.TypeFor[setting.File]() {
				*paths = append(*paths, v.String())
			}
		case reflect.Pointer, reflect.Interface:
			collect(v.Elem(), paths)
		case reflect.Slice, reflect.Map:
			for _, item := range v.Seq2() {
				collect(item, paths)
			}
		case reflect.Struct:
			for field, value := range v.Fields() {
				switch key := field.Tag.Get("yaml"); {
				case !field.IsExported() || key == "-":
				case key == "ca_file" || key == "cert_file":
					collect(value, &certificates)
				default:
					collect(value, paths)
				}
			}
		}
	}
	collect(reflect.ValueOf(cfg), &private)
	collect(reflect.ValueOf(cfg.Backends), &private)
	return private, certificates
}
