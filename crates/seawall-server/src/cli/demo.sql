-- A shop of 10,000 products, the same on every run.
PRAGMA journal_mode = WAL;

CREATE TABLE categories (id INTEGER PRIMARY KEY, name TEXT NOT NULL);

CREATE TABLE products (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    category_id INTEGER REFERENCES categories,
    price REAL NOT NULL DEFAULT 0 CHECK (price >= 0),
    stock INTEGER NOT NULL DEFAULT 0,
    sales INTEGER NOT NULL DEFAULT 0
);

INSERT INTO categories (name) VALUES ('Lanterns'), ('Ropes'), ('Charts'), ('Anchors'), ('Oilskins');

WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10000)
INSERT INTO products
SELECT n,
       ('["Harbour", "Storm", "Coastal", "Deep-sea", "Pilot", "Tidal", "Northern"]' ->> (n % 7))
           || ' ' || lower(rtrim(categories.name, 's')) || ' no. ' || n,
       categories.id,
       (n * 7919 % 19500 + 495) / 100.0,
       n * 31 % 120,
       100000 / (n * 6007 % 10000 + 1)
FROM numbers JOIN categories ON categories.id = n % 5 + 1;
