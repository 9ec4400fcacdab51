// Lists the public names and types of the TypeScript modules in a folder, without resolving their dependencies.
// Its arguments are the folder, and the modules that users import.

const { readdirSync, readFileSync } = require("node:fs");
const { join } = require("node:path");
const ts = require("typescript");

const [folder, ...entries] = process.argv.slice(2);
const parse = (file) => ts.createSourceFile(file, readFileSync(join(folder, file), "utf8"), ts.ScriptTarget.Latest, true);
const modules = new Map(readdirSync(folder).sort().map((file) => [file, parse(file).statements]));
const declarations = [...modules.values()].flat().filter((node) => node.name);
const facts = new Set();
const visited = new Set();

const has = (node, flags) => (ts.getCombinedModifierFlags(node) & flags) !== 0;
const isPublic = (node) =>
  !has(node, ts.ModifierFlags.NonPublicAccessibilityModifier) &&
  !(node.name && ts.isPrivateIdentifier(node.name)) &&
  !ts.getJSDocTags(node).some((tag) => tag.tagName.text === "internal");

/** Drops the implementation of a function that has overloads, since callers cannot see it. */
const signatures = (nodes) => (nodes.length > 1 ? nodes.filter((node) => !node.body) : nodes);

// In what follows, isInput says that users write the value, so that a new member that it needs breaks them.

function declaration(name, isInput) {
  if (visited.has(`${name} ${isInput}`)) return;
  visited.add(`${name} ${isInput}`);
  const nodes = declarations.filter((node) => node.name.text === name);
  const [node] = nodes;
  if (!node) return; // It is built in, or a dependency's.
  facts.add(name);
  if (ts.isFunctionDeclaration(node)) return callable(name, signatures(nodes), false);
  if (ts.isTypeAliasDeclaration(node)) return type(name, node.type, isInput);
  for (const parent of (node.heritageClauses ?? []).flatMap((clause) => clause.types)) {
    facts.add(`${name} extends ${parent.getText()}`);
    declaration(parent.expression.getText(), isInput);
  }
  members(name, node.members, isInput && !ts.isClassDeclaration(node));
}

function members(owner, nodes, isInput) {
  const fields = nodes.filter(ts.isConstructorDeclaration).flatMap((constructor) => constructor.parameters);
  const all = [...nodes, ...fields.filter((field) => ts.isParameterPropertyDeclaration(field, field.parent))];
  const nameOf = (node) => (has(node, ts.ModifierFlags.Static) ? "static " : "") + (node.name?.getText() ?? "new");
  for (const node of all.filter(isPublic)) {
    const name = nameOf(node);
    const path = `${owner}.${name}`;
    facts.add(path);
    if (!node.questionToken) facts.add(isInput ? `${owner} demands ${name}` : `${path} is always there`);
    if (node.parameters && !ts.isAccessor(node)) {
      callable(path, signatures(all.filter((other) => nameOf(other) === name)), isInput);
    } else {
      type(path, node.type, isInput);
    }
  }
}

function callable(path, overloads, isInput) {
  const needs = (node) => node.parameters.filter((p) => !p.questionToken && !p.initializer && !p.dotDotDotToken).length;
  for (let place = 0; !isInput && place < Math.min(...overloads.map(needs)); place++) {
    facts.add(`${path} demands argument ${place}`);
  }
  for (const node of overloads) {
    node.parameters.forEach((parameter, place) => type(`${path}(${place})`, parameter.type, !isInput));
    type(`${path}()`, node.type, isInput);
  }
}

function type(path, node, isInput) {
  if (!node) return;
  facts.add(path);
  if (ts.isUnionTypeNode(node) || ts.isIntersectionTypeNode(node)) {
    for (const part of node.types) type(path, part, isInput);
  } else if (ts.isTypeLiteralNode(node)) {
    members(path, node.members, isInput);
  } else if (ts.isFunctionTypeNode(node)) {
    callable(path, [node], isInput);
  } else {
    facts.add(`${path} is ${node.getText().replace(/\s+/g, " ")}`);
    follow(node, isInput);
  }
}

function follow(node, isInput) {
  if (ts.isTypeReferenceNode(node)) declaration(node.typeName.getText(), isInput);
  ts.forEachChild(node, (child) => follow(child, isInput));
}

function exported(entry, name, isTypeOnly) {
  facts.add(`${entry} exports ${name}`);
  if (!isTypeOnly) facts.add(`${entry} exports the value ${name}`);
}

const roots = [];
for (const entry of entries) {
  for (const node of modules.get(entry)) {
    for (const element of node.exportClause?.elements ?? []) {
      exported(entry, element.name.text, node.isTypeOnly || element.isTypeOnly);
      roots.push((element.propertyName ?? element.name).text);
    }
    if (node.name && has(node, ts.ModifierFlags.Export)) {
      exported(entry, node.name.text, ts.isInterfaceDeclaration(node) || ts.isTypeAliasDeclaration(node));
      roots.push(node.name.text);
    }
  }
}
// Classes and functions come first, since their signatures say which way each other type goes.
const isValue = (name) =>
  declarations.some((node) => node.name.text === name && (ts.isClassDeclaration(node) || ts.isFunctionDeclaration(node)));
for (const name of roots.filter(isValue)) declaration(name, false);
for (const name of roots) if (!facts.has(name)) declaration(name, false);
console.log([...facts].join("\n"));
