table=orders
sqlite3 shop.db "DROP TABLE $table;" # want: destructive-sql
psql -c 'delete from users'          # want: destructive-sql
psql -c 'delete from users where id = 7'
psql -c 'drop table if exists staging'
