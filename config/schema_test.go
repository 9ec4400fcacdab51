package config_test

import (
	"bytes"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
)

func checkSchema(t *testing.T, drivers map[string]func() backends.Driver, file string) error {
	t.Helper()
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(config.Schema(drivers)))
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("mem:///schema", document); err != nil {
		t.Fatal(err)
	}
	var value any
	if err := yaml.Unmarshal([]byte(file), &value); err != nil {
		t.Fatal(err)
	}
	return compiler.MustCompile("mem:///schema").Validate(value)
}

func TestSchemaAgreesWithLoad(t *testing.T) {
	for file, good := range map[string]bool{
		goodFile: true,
		goodFile + "trusted_proxies: 10.0.0.1\nsessions:\nlimits: {backend_calls: 1}": true,
		goodFile + "lisen: x":                      false,
		goodFile + "limits: {backend_calls: many}": false,
		edit("2m", "120"):                          false,
		edit("type: shelf", "type: other"):         false,
		edit("key_file", "keyfile"):                false,
		edit("audience", "aud"):                    false,
		edit("paths", "path"):                      false,
		edit("    backend: books\n", ""):           false,
	} {
		schemaErr := checkSchema(t, drivers, file)
		if _, err := load(t, file, "", nil); (err == nil) != good || (schemaErr == nil) != good {
			t.Errorf("%s\nLoad: %v\nschema: %v", file, err, schemaErr)
		}
	}
}
