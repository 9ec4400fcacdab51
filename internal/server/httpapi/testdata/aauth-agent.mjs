// An AAuth agent, and its agent provider. It reads its settings from stdin, prints
// what the issuer answers, and saves one session's token and key for the test.
import { createServer } from 'node:http'
import { generateKeyPair, randomUUID, sign } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { promisify } from 'node:util'
import httpsig from '@hellocoop/httpsig'

const given = JSON.parse(readFileSync(0))
const sessions = `${given.url}/v1/aauth/sessions`

// Node 20 deadlocks if it collects garbage while it exports, as a JWK, a key that generateKeyPairSync made.
const generate = promisify(generateKeyPair)

async function newKey(alg) {
  const pair = await (alg === 'ES256' ? generate('ec', { namedCurve: 'P-256' }) : generate('ed25519'))
  const jwk = (key) => ({ ...key.export({ format: 'jwk' }), alg })
  return { pair, private: jwk(pair.privateKey), public: jwk(pair.publicKey) }
}

const providerKey = await newKey('Ed25519')
const provider = createServer((req, res) => {
  res.setHeader('content-type', 'application/json')
  res.end(JSON.stringify({
    '/.well-known/aauth-agent.json': { issuer: given.provider, jwks_uri: `${given.provider}/keys` },
    '/keys': { keys: [{ ...providerKey.public, kid: '1' }] },
  }[req.url]))
})
await new Promise((ready) => provider.listen(new URL(given.provider).port, '127.0.0.1', ready))

async function newAgent(name, alg) {
  const key = await newKey(alg)
  const iat = Math.floor(Date.now() / 1000)
  const text = [
    { alg: 'Ed25519', typ: 'aa-agent+jwt', kid: '1' },
    { iss: given.provider, dwk: 'aauth-agent.json', sub: `aauth:${name}@example.com`, cnf: { jwk: key.public }, jti: randomUUID(), iat, exp: iat + 600 },
  ].map((part) => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.')
  return { key, token: `${text}.${sign(null, Buffer.from(text), providerKey.pair.privateKey).toString('base64url')}` }
}

// prepare returns a function that sends one signed request, as often as it is called.
async function prepare(url, key, jwt, members, options) {
  const body = JSON.stringify(members)
  const { headers } = await httpsig.fetch(url, {
    method: 'POST', headers: { 'content-type': 'application/json' }, body,
    signingKey: key.private, signatureKey: { type: 'jwt', jwt }, dryRun: true, ...options,
  })
  return (changes) => fetch(url, { method: 'POST', headers, body, ...changes })
}

const scope = [{ type: 'thread.read', args: { thread: '43' }, ask: true }, { type: 'thread.read' }, { type: 'thread.forward' }]
const open = (key, jwt, members, options) => prepare(sessions, key, jwt, { task: 'a test', scope, request_id: randomUUID(), ...members }, options)

async function show(what, send, changes) {
  const reply = await (await send)(changes)
  const body = await reply.json()
  console.log([`${what}:`, reply.status, body.error, reply.headers.get('signature-error')].filter(Boolean).join(' '))
  return body
}

const { person_token_endpoint } = await (await fetch(`${given.personServer}/.well-known/aauth-person.json`)).json()
async function personToken(agent, resource) {
  return (await (await (await prepare(person_token_endpoint, agent.key, agent.token, { resource }))()).json()).person_token
}

const { issuer } = await (await fetch(`${given.url}/.well-known/aauth-resource.json`)).json()
const saved = []
for (const alg of ['Ed25519', 'ES256']) {
  const bot = await newAgent('mailbot', alg)
  const other = await newAgent('other', alg)
  const person = await personToken(bot, issuer)
  const principal = { principal_token: given.principal }
  const save = ({ session_id, session_token }) => saved.push({ session_id, session_token, key: JSON.stringify(bot.key.private) })

  const first = open(bot.key, bot.token, principal)
  await show('changed body', first, { body: '{"task":"another"}' })
  save(await show('agent', first))
  await show('replayed', first)
  save(await show('person', open(bot.key, person, { agent_token: bot.token })))
  await show('no digest', open(bot.key, bot.token, principal, { contentDigest: 'omit' }))
  await show('agent alone', open(bot.key, bot.token))
  await show('person alone', open(bot.key, person))
  await show('two agents', open(bot.key, bot.token, { ...principal, agent_token: other.token }))
  await show('an agent by name', open(bot.key, bot.token, { ...principal, agent_name: 'claude' }))
  await show('two principals', open(bot.key, person, { ...principal, agent_token: bot.token }))
  await show('person with another agent', open(bot.key, person, { agent_token: other.token }))
  await show('person with a keyless agent', open(bot.key, person, { agent_token: given.keylessAgent }))
  await show('stolen person token', open(other.key, person, { agent_token: other.token }))
  await show('stolen person token in the body', open(other.key, other.token, { principal_token: person }))
  await show('person of another resource', open(bot.key, await personToken(bot, 'https://other.example.com'), { agent_token: bot.token }))
  const blocked = await newAgent('blocked', alg)
  await show('blocked', open(blocked.key, blocked.token, principal))
}
writeFileSync(given.saveTo, JSON.stringify(saved))
provider.close()
