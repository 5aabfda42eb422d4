BEGIN TRANSACTION;
CREATE TABLE accounts (
	person VARCHAR NOT NULL, 
	server VARCHAR NOT NULL, 
	sealed VARCHAR, 
	key_id VARCHAR, 
	leased_until FLOAT NOT NULL, 
	version BIGINT NOT NULL, 
	CONSTRAINT pk_accounts PRIMARY KEY (person, server)
);
CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY);
INSERT INTO "alembic_version" VALUES('0005');
CREATE TABLE allowances (
	id VARCHAR NOT NULL, 
	person VARCHAR NOT NULL, 
	terms JSON NOT NULL, 
	granted_by VARCHAR NOT NULL, 
	created_at FLOAT NOT NULL, 
	expires_at FLOAT, 
	version BIGINT NOT NULL, 
	CONSTRAINT pk_allowances PRIMARY KEY (id)
);
CREATE TABLE api_keys (
	id VARCHAR NOT NULL, 
	digest VARCHAR NOT NULL, 
	name VARCHAR, 
	user_name VARCHAR NOT NULL, 
	group_names JSON NOT NULL, 
	created_at DATETIME NOT NULL, 
	revoked_at DATETIME, 
	CONSTRAINT pk_api_keys PRIMARY KEY (id), 
	CONSTRAINT uq_api_keys_digest UNIQUE (digest)
);
INSERT INTO "api_keys" VALUES('key-b90edee9d447','4874ffd26280231ff5e21194c1f2c312715aa2a46867735ba7768d1ad1a764d8','claude-code','owner','[]','2026-12-31 06:15:48.461478',NULL);
INSERT INTO "api_keys" VALUES('key-4394f13c2a03','dc63925122edd8b3ab8a754c5cbcd4a3fe5c8581c97856c2b9e82db6a5415e8c','codex','owner','[]','2026-12-31 06:15:48.571586',NULL);
INSERT INTO "api_keys" VALUES('key-5c7efee6f733','7cc2fa30afe5a3642bc4e790aae4823494adf2902ce09a45d2857b3e81bf1552','gemini','owner','[]','2026-12-31 06:15:48.706527',NULL);
CREATE TABLE approvals (
	id VARCHAR NOT NULL, 
	person VARCHAR NOT NULL, 
	client VARCHAR NOT NULL, 
	fingerprint VARCHAR NOT NULL, 
	state VARCHAR NOT NULL, 
	summary JSON NOT NULL, 
	sealed VARCHAR NOT NULL, 
	created_at FLOAT NOT NULL, 
	expires_at FLOAT NOT NULL, 
	decided_by VARCHAR, 
	CONSTRAINT pk_approvals PRIMARY KEY (id)
);
CREATE TABLE audit (
	seq INTEGER NOT NULL, 
	time VARCHAR NOT NULL, 
	event VARCHAR NOT NULL, 
	call_id VARCHAR, 
	user VARCHAR, 
	client VARCHAR, 
	action VARCHAR NOT NULL, 
	server VARCHAR, 
	tool VARCHAR, 
	outcome VARCHAR, 
	detail VARCHAR NOT NULL, 
	hash VARCHAR NOT NULL, 
	CONSTRAINT pk_audit PRIMARY KEY (seq)
);
INSERT INTO "audit" VALUES(1,'2026-12-31T06:15:48.471Z','admin',NULL,'os:root',NULL,'keys.create',NULL,NULL,'ok','{"id":"key-b90edee9d447","of":"owner","groups":[]}','3722679cef4e98e2d0a5548e004f16437ca148568da790ec322ef7dc88967550');
INSERT INTO "audit" VALUES(2,'2026-12-31T06:15:48.593Z','admin',NULL,'os:root',NULL,'keys.create',NULL,NULL,'ok','{"id":"key-4394f13c2a03","of":"owner","groups":[]}','636ad139df3a5de5eaa1596941401029d31f7d7ba00fde15f6adb49f7fa43fff');
INSERT INTO "audit" VALUES(3,'2026-12-31T06:15:48.726Z','admin',NULL,'os:root',NULL,'keys.create',NULL,NULL,'ok','{"id":"key-5c7efee6f733","of":"owner","groups":[]}','f1fba01433fc9a6673d3076c43a26e9127bc9a8c96c2f3a2ba39a9b7c3d63477');
CREATE TABLE audit_checkpoints (
	kind VARCHAR NOT NULL, 
	seq BIGINT NOT NULL, 
	hash VARCHAR NOT NULL, 
	time VARCHAR NOT NULL, 
	"key" VARCHAR NOT NULL, 
	signature VARCHAR NOT NULL, 
	CONSTRAINT pk_audit_checkpoints PRIMARY KEY (kind, seq)
);
INSERT INTO "audit_checkpoints" VALUES('reached',1,'3722679cef4e98e2d0a5548e004f16437ca148568da790ec322ef7dc88967550','2026-12-31T06:15:48.477Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','P17sLbPOnUmKz6Jv66oAE0JURAT4AIMgAxHRQVgulP/63sWDnWX2+sXUZdaukD8VTlE74qyzcC0GB0SIadK0AQ==');
INSERT INTO "audit_checkpoints" VALUES('reached',2,'636ad139df3a5de5eaa1596941401029d31f7d7ba00fde15f6adb49f7fa43fff','2026-12-31T06:15:48.597Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','Bc9rrgFPs9UVXvRtHl/C8RJjWw2g667Te0Lv+UaXf062C5kPF26+hS3mmJtOpkGVxdz/jvaCALvLBjNhAajmDQ==');
INSERT INTO "audit_checkpoints" VALUES('reached',3,'f1fba01433fc9a6673d3076c43a26e9127bc9a8c96c2f3a2ba39a9b7c3d63477','2026-12-31T06:15:48.732Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','iVguX0me6wjjg1C3eYpchhc+l4XCFBqiHfNbOvRjkcsqdSne9j001/zXiBhFkOLuq/NznGheZn7boolRt0IICg==');
CREATE TABLE audit_head (
	kind VARCHAR NOT NULL, 
	seq BIGINT NOT NULL, 
	hash VARCHAR NOT NULL, 
	time VARCHAR NOT NULL, 
	"key" VARCHAR NOT NULL, 
	signature VARCHAR NOT NULL, 
	CONSTRAINT pk_audit_head PRIMARY KEY (kind)
);
CREATE TABLE audit_inbox (
	id BIGINT NOT NULL, 
	seal BLOB NOT NULL, 
	body BLOB NOT NULL, 
	CONSTRAINT pk_audit_inbox PRIMARY KEY (id)
);
CREATE TABLE audit_writers (
	id VARCHAR NOT NULL, 
	last_group BIGINT NOT NULL, 
	seen_at FLOAT NOT NULL, 
	CONSTRAINT pk_audit_writers PRIMARY KEY (id)
);
CREATE TABLE blocks (
	target VARCHAR NOT NULL, 
	reason VARCHAR, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_blocks PRIMARY KEY (target)
);
CREATE TABLE definitions (
	server VARCHAR NOT NULL, 
	digest VARCHAR NOT NULL, 
	body VARCHAR NOT NULL, 
	is_reviewed BOOLEAN NOT NULL, 
	CONSTRAINT pk_definitions PRIMARY KEY (server, digest)
);
CREATE TABLE directory_names (
	name VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	holder VARCHAR NOT NULL, 
	is_open BOOLEAN NOT NULL, 
	version BIGINT NOT NULL, 
	CONSTRAINT pk_directory_names PRIMARY KEY (name, kind, holder)
);
CREATE TABLE identities (
	issuer VARCHAR NOT NULL, 
	person VARCHAR NOT NULL, 
	subject VARCHAR NOT NULL, 
	group_names JSON NOT NULL, 
	seen_at FLOAT NOT NULL, 
	CONSTRAINT pk_identities PRIMARY KEY (issuer, person)
);
CREATE TABLE leases (
	id VARCHAR NOT NULL, 
	url VARCHAR, 
	heard BIGINT NOT NULL, 
	expires_at FLOAT NOT NULL, 
	CONSTRAINT pk_leases PRIMARY KEY (id)
);
CREATE TABLE oauth_clients (
	id VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	redirect_uris JSON NOT NULL, 
	secret_digest VARCHAR, 
	created_at FLOAT NOT NULL, 
	used_at FLOAT, 
	CONSTRAINT pk_oauth_clients PRIMARY KEY (id)
);
CREATE TABLE oauth_grants (
	id VARCHAR NOT NULL, 
	person VARCHAR NOT NULL, 
	user_name VARCHAR NOT NULL, 
	group_names JSON NOT NULL, 
	client VARCHAR NOT NULL, 
	redirect_uri VARCHAR, 
	vouched_by VARCHAR NOT NULL, 
	endpoint VARCHAR NOT NULL, 
	generation INTEGER NOT NULL, 
	created_at FLOAT NOT NULL, 
	rotated_at FLOAT NOT NULL, 
	expires_at FLOAT NOT NULL, 
	revoked_in BIGINT, 
	regrouped_in BIGINT, 
	CONSTRAINT pk_oauth_grants PRIMARY KEY (id)
);
CREATE TABLE pins (
	server VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	person VARCHAR NOT NULL, 
	client VARCHAR NOT NULL, 
	accepted JSON NOT NULL, 
	waiting JSON NOT NULL, 
	version BIGINT NOT NULL, 
	CONSTRAINT pk_pins PRIMARY KEY (server, kind, person, client)
);
CREATE TABLE scim_members (
	group_id VARCHAR NOT NULL, 
	member_id VARCHAR NOT NULL, 
	CONSTRAINT pk_scim_members PRIMARY KEY (group_id, member_id)
);
CREATE TABLE scim_resources (
	id VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	external_id VARCHAR, 
	document JSON NOT NULL, 
	CONSTRAINT pk_scim_resources PRIMARY KEY (id)
);
CREATE TABLE taints (
	person VARCHAR NOT NULL, 
	client VARCHAR NOT NULL, 
	marks JSON NOT NULL, 
	version BIGINT NOT NULL, 
	CONSTRAINT pk_taints PRIMARY KEY (person, client)
);
CREATE TABLE tickets (
	digest VARCHAR NOT NULL, 
	person VARCHAR, 
	sealed VARCHAR NOT NULL, 
	is_spent BOOLEAN NOT NULL, 
	expires_at FLOAT NOT NULL, 
	CONSTRAINT pk_tickets PRIMARY KEY (digest)
);
CREATE TABLE versions (
	id INTEGER NOT NULL, 
	last BIGINT NOT NULL, 
	CONSTRAINT pk_versions PRIMARY KEY (id)
);
CREATE TABLE wrapped_keys (
	id VARCHAR NOT NULL, 
	purpose VARCHAR NOT NULL, 
	sealed VARCHAR NOT NULL, 
	retired_at FLOAT, 
	version BIGINT NOT NULL, 
	CONSTRAINT pk_wrapped_keys PRIMARY KEY (id)
);
CREATE INDEX ix_tickets_person ON tickets (person);
CREATE INDEX ix_tickets_expires_at ON tickets (expires_at);
CREATE INDEX ix_oauth_grants_person ON oauth_grants (person);
CREATE INDEX ix_oauth_grants_revoked_in ON oauth_grants (revoked_in);
CREATE INDEX ix_oauth_grants_regrouped_in ON oauth_grants (regrouped_in);
CREATE INDEX ix_identities_subject ON identities (subject);
CREATE INDEX ix_accounts_version ON accounts (version);
CREATE INDEX ix_scim_resources_name ON scim_resources (name);
CREATE INDEX ix_scim_resources_external_id ON scim_resources (external_id);
CREATE INDEX ix_scim_members_member_id ON scim_members (member_id);
CREATE INDEX ix_directory_names_holder ON directory_names (holder);
CREATE INDEX ix_directory_names_version ON directory_names (version);
CREATE INDEX ix_pins_version ON pins (version);
CREATE INDEX ix_taints_version ON taints (version);
CREATE INDEX ix_approvals_expires_at ON approvals (expires_at);
CREATE INDEX ix_approvals_person ON approvals (person);
CREATE INDEX ix_allowances_version ON allowances (version);
CREATE INDEX ix_allowances_person ON allowances (person);
COMMIT;
